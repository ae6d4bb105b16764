import { useReactiveVar } from "@apollo/client/react";
import { CircleAlert, CircleCheck, X } from "lucide-react";

import { IconButton } from "./Button";
import { toast } from "./toast";

export function Toaster() {
  const shown = useReactiveVar(toast);
  return (
    <div className="toaster" aria-live="polite">
      {shown && (
        <div className="toast" data-tone={shown.tone}>
          {shown.tone === "danger" ? <CircleAlert /> : <CircleCheck />}
          <span>{shown.text}</span>
          <IconButton icon={X} label="Dismiss" onClick={() => toast(null)} />
        </div>
      )}
    </div>
  );
}
