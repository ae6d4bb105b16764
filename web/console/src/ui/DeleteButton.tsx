import { Trash2 } from "lucide-react";
import type { ReactNode } from "react";

import { IconButton } from "./Button";
import { askToConfirm } from "./ConfirmButton";

interface DeleteButtonProps {
  label: string;
  consequence: ReactNode;
  onDelete: () => Promise<unknown>;
}

export function DeleteButton({ label, consequence, onDelete }: DeleteButtonProps) {
  const ask = () => askToConfirm({ label: "Delete", question: `${label}?`, consequence, onConfirm: onDelete });
  return <IconButton icon={Trash2} label={label} onClick={ask} />;
}
