import { Check, Copy, type LucideIcon } from "lucide-react";
import { type ComponentProps, useState, useTransition } from "react";

import { showError } from "./toast";

interface ButtonProps extends Omit<ComponentProps<"button">, "onClick"> {
  icon?: LucideIcon;
  variant?: "primary" | "plain" | "danger";
  /** While a promise that it returns is open, the button takes no second click; a rejection becomes a toast. */
  onClick?: () => unknown;
}

export function Button({ icon: Icon, variant, onClick, children, className = "", ...rest }: ButtonProps) {
  const [pending, startTransition] = useTransition();
  function click() {
    if (pending) return;
    const result = onClick?.();
    if (result instanceof Promise) startTransition(() => result.then(() => undefined, showError));
  }
  return (
    <button
      type="button"
      className={`button ${className}`}
      data-variant={variant}
      aria-disabled={pending || undefined}
      onClick={click}
      {...rest}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}

export function IconButton({ label, ...rest }: ButtonProps & { icon: LucideIcon; label: string }) {
  return <Button className="icon-only" variant="plain" aria-label={label} title={label} {...rest} />;
}

export function CopyButton({ label, text }: { label: string; text: string }) {
  const [copied, setCopied] = useState(false);
  async function copy() {
    if (!isSecureContext) throw new Error("The browser allows copying only over HTTPS or on localhost.");
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }
  return <IconButton icon={copied ? Check : Copy} label={copied ? "Copied" : label} onClick={copy} />;
}
