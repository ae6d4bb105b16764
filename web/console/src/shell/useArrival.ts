import { useEffect, useEffectEvent } from "react";
import { useLocation } from "wouter";

import { chatClient } from "@/api/chatClient";
import type { CallerRole } from "@/api/generated";
import { keep, kept } from "@/ui/kept";
import { showError, showSuccess } from "@/ui/toast";

const LEFT_FROM = "left to sign in from";

export const noteLeavingToSignIn = () => keep(LEFT_FROM, location.hash.slice(1));

/** When the console opens, it finishes a tool server's sign-in that led here, and takes staff to their inbox. */
export function useArrival(role: CallerRole) {
  const [path, navigate] = useLocation();
  const arrive = useEffectEvent(() => {
    const query = new URLSearchParams(location.search);
    if (query.has("state") && (query.has("code") || query.has("error"))) {
      chatClient.finishSignIn().then((toolServer) => showSuccess(`Signed in to ${toolServer}.`), showError);
      history.replaceState(null, "", location.pathname);
      navigate((kept(LEFT_FROM) as string | undefined) ?? "/", { replace: true });
    } else if (role === "STAFF" && path === "/") navigate("/inbox", { replace: true });
  });
  useEffect(() => arrive(), []);
}
