import { ArrowRight, FilePen } from "lucide-react";
import { type ReactNode, useEffect, useRef } from "react";
import { Link } from "wouter";

import { EmptyState } from "@/ui/states";

import { stepHref } from "./steps";

interface StepProps {
  title: string;
  hint: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

/** One step of the path. The link that led here is gone, so the keyboard goes on from its heading. */
export function Step({ title, hint, actions, children }: StepProps) {
  const heading = useRef<HTMLHeadingElement>(null);
  useEffect(() => {
    if (document.activeElement !== document.body) return;
    heading.current?.focus({ preventScroll: true });
    heading.current?.closest(".page")?.scrollTo({ top: 0 });
  }, [title]);
  return (
    <>
      <div className="step-head">
        <div>
          <h2 ref={heading} tabIndex={-1}>
            {title}
          </h2>
          <p className="hint">{hint}</p>
        </div>
        <div className="buttons">{actions}</div>
      </div>
      {children}
    </>
  );
}

export function NextLink({ href, children }: { href: string; children: string }) {
  return (
    <Link href={href} className="button" data-variant="primary">
      {children}
      <ArrowRight />
    </Link>
  );
}

export function NoDraft({ agentId }: { agentId: string }) {
  const action = <NextLink href={stepHref(agentId, "draft")}>Edit the draft</NextLink>;
  return (
    <EmptyState icon={FilePen} title="There is no draft" action={action}>
      Save your change as a draft first. No customer meets it.
    </EmptyState>
  );
}
