import { ArrowLeft, Plus } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { Link } from "wouter";

interface HeaderProps {
  title: string;
  subtitle?: ReactNode;
  back?: string;
  actions?: ReactNode;
}

export function PageHeader({ title, subtitle, back, actions }: HeaderProps) {
  useEffect(() => {
    document.title = `${title} · gql-server`;
  }, [title]);
  return (
    <header className="page-header">
      {back && (
        <Link href={back} className="button icon-only back" data-variant="plain" aria-label="Back">
          <ArrowLeft />
        </Link>
      )}
      <div className="page-title">
        <h1 className="truncate">{title}</h1>
        {subtitle && <div className="subtitle">{subtitle}</div>}
      </div>
      <div className="buttons">{actions}</div>
    </header>
  );
}

export function Page({ children, ...header }: HeaderProps & { children: ReactNode }) {
  return (
    <div className="page">
      <div className="page-column">
        <PageHeader {...header} />
        {children}
      </div>
    </div>
  );
}

export function NewLink({ href, children }: { href: string; children: string }) {
  return (
    <Link href={href} className="button" data-variant="primary">
      <Plus />
      {children}
    </Link>
  );
}
