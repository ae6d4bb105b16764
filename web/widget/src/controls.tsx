import type { IconNode } from "lucide";
import { type ButtonHTMLAttributes, type ComponentChildren, h } from "preact";

export function Icon({ icon }: { icon: IconNode }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      {icon.map(([tag, attributes]) => h(tag, attributes))}
    </svg>
  );
}

export function IconButton({ icon, label, ...rest }: { icon: IconNode; label: string } & ButtonHTMLAttributes) {
  return (
    <button type="button" class="icon-button" aria-label={label} title={label} {...rest}>
      <Icon icon={icon} />
    </button>
  );
}

/** Only an address on the web, or of a mailbox, becomes a link. */
export function Link({ href, children }: { href: string; children: ComponentChildren }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return <span>{children}</span>;
  return (
    <a href={href} title={href} target="_blank" rel="noreferrer">
      {children}
    </a>
  );
}

export function Notice({ isError, children }: { isError?: boolean; children: ComponentChildren }) {
  return (
    <div class={isError ? "notice error" : "notice"} role={isError ? "alert" : "status"}>
      {children}
    </div>
  );
}
