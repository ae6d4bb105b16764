import { CircleAlert, Info } from "lucide-react";
import type { ReactNode } from "react";

interface NoticeProps {
  tone: "danger" | "warning" | "neutral";
  title?: string;
  actions?: ReactNode;
  children?: ReactNode;
}

export function Notice({ tone, title, actions, children }: NoticeProps) {
  return (
    <div className="notice" data-tone={tone} role={tone === "neutral" ? "status" : "alert"}>
      {tone === "neutral" ? <Info /> : <CircleAlert />}
      <div className="notice-text">
        {title && <strong>{title}</strong>}
        {children}
      </div>
      {actions && <div className="buttons">{actions}</div>}
    </div>
  );
}
