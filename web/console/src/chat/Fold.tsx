import { ChevronRight } from "lucide-react";
import { type ReactNode, useState } from "react";

interface FoldProps {
  icon: ReactNode;
  title: ReactNode;
  aside?: ReactNode;
  /** Opens it, until the reader has folded or unfolded it. */
  open?: boolean;
  children: ReactNode;
}

/** Its content is rendered, and so loaded, only while it is open. */
export function Fold({ icon, title, aside, open = false, children }: FoldProps) {
  const [chosen, setChosen] = useState<boolean>();
  const expanded = chosen ?? open;
  return (
    <div className="fold">
      <button type="button" className="fold-head" aria-expanded={expanded} onClick={() => setChosen(!expanded)}>
        {icon}
        <span className="fold-title truncate">{title}</span>
        {aside}
        <ChevronRight className="chevron" />
      </button>
      {expanded && <div className="fold-body">{children}</div>}
    </div>
  );
}
