import { useEffect, useRef } from "react";
import { Link, useLocation } from "wouter";

/** Links to sibling pages, by their addresses. The current one is the last with which the page's address begins. */
export function Tabs({ label, tabs }: { label: string; tabs: Record<string, string> }) {
  const [path] = useLocation();
  const current = Object.keys(tabs).findLast((href) => path.startsWith(href));
  // On a phone they scroll sideways.
  const bar = useRef<HTMLElement>(null);
  useEffect(() => {
    bar.current?.querySelector("[aria-current=page]")?.scrollIntoView({ block: "nearest", inline: "center" });
  }, [current]);
  return (
    <nav ref={bar} className="tabs" aria-label={label}>
      {Object.entries(tabs).map(([href, name]) => (
        <Link key={href} href={href} aria-current={href === current && "page"}>
          {name}
        </Link>
      ))}
    </nav>
  );
}
