import { Contrast } from "lucide-react";

import { IconButton } from "@/ui/Button";

const STORAGE_KEY = "gql-server.theme";
const root = document.documentElement;
root.style.colorScheme = localStorage.getItem(STORAGE_KEY) ?? "";

/** Switching back to the system's theme follows the system again. */
function toggle() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = system === "dark" ? "light" : "dark";
  root.style.colorScheme = root.style.colorScheme === other ? "" : other;
  localStorage.setItem(STORAGE_KEY, root.style.colorScheme);
}

export function ThemeButton() {
  return <IconButton icon={Contrast} label="Switch light or dark" onClick={toggle} />;
}
