import { useReactiveVar } from "@apollo/client/react";
import { CircleAlert, CircleCheck, X } from "lucide-react";

import { IconButton } from "./Button";
import { OutOfDate } from "./OutOfDate";
import { dismiss, toasts } from "./toast";

export function Toaster() {
  return (
    <div className="toaster" aria-live="polite">
      <OutOfDate />
      {useReactiveVar(toasts).map((toast) => (
        <div key={toast.text} className="toast" data-tone={toast.tone}>
          {toast.tone === "danger" ? <CircleAlert /> : <CircleCheck />}
          <span className="plain-text">{toast.text}</span>
          <IconButton icon={X} label="Dismiss" onClick={() => dismiss(toast)} />
        </div>
      ))}
    </div>
  );
}
