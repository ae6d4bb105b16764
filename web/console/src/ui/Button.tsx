import { Check, Copy, type LucideIcon } from "lucide-react";
import { type ComponentProps, type MouseEvent, use, useState, useTransition } from "react";

import { IsSettling } from "./Settling";
import { showError } from "./toast";

interface ButtonProps extends Omit<ComponentProps<"button">, "onClick"> {
  icon?: LucideIcon;
  variant?: "primary" | "plain" | "danger";
  /** While a promise that it returns is open, the button takes no second click; a rejection becomes a toast. */
  onClick?: () => unknown;
}

export function Button({ icon: Icon, variant, onClick, children, className = "", ...rest }: ButtonProps) {
  const [pending, startTransition] = useTransition();
  const resting = use(IsSettling) || pending || Boolean(rest["aria-disabled"]);
  function click(event: MouseEvent) {
    if (resting) {
      event.preventDefault();
      return;
    }
    const result = onClick?.();
    if (result instanceof Promise) startTransition(() => result.then(() => undefined, showError));
  }
  return (
    <button
      type="button"
      className={`button ${className}`}
      data-variant={variant}
      onClick={click}
      {...rest}
      aria-disabled={resting || undefined}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}

export function IconButton({ label, ...rest }: ButtonProps & { icon: LucideIcon; label: string }) {
  return <Button className="icon-only" variant="plain" aria-label={label} title={label} {...rest} />;
}

export function CopyButton({ label, text, icon = Copy }: { label: string; text: string; icon?: LucideIcon }) {
  const [copied, setCopied] = useState(false);
  async function copy() {
    if (!isSecureContext) throw new Error("The browser allows copying only over HTTPS or on localhost.");
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }
  return <IconButton icon={copied ? Check : icon} label={copied ? "Copied" : label} onClick={copy} />;
}
