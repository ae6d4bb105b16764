import { lazy, memo, Suspense } from "react";

import { CopyButton } from "@/ui/Button";
import { ErrorBoundary } from "@/ui/ErrorBoundary";
import { jsonText } from "@/ui/format";

const Highlighted = lazy(() => import("./Highlighted"));
const LONGEST_HIGHLIGHTED = 20_000;

/** The text shows plain until the grammars have been fetched, and stays so if they can't be. */
function highlight(text: string, language?: string) {
  if (!language || text.length > LONGEST_HIGHLIGHTED) return text;
  return (
    <ErrorBoundary fallback={() => text}>
      <Suspense fallback={text}>
        <Highlighted text={text} language={language} />
      </Suspense>
    </ErrorBoundary>
  );
}

interface CodeBlockProps {
  label: string;
  text: string;
  language?: string;
}

export const CodeBlock = memo(function CodeBlock({ label, text, language }: CodeBlockProps) {
  return (
    <div className="code-block">
      <div className="code-label">
        {label}
        <CopyButton label={`Copy ${label.toLowerCase()}`} text={text} />
      </div>
      <pre tabIndex={0}>
        <code>{highlight(text, language)}</code>
      </pre>
    </div>
  );
});

export function JsonBlock({ label, value }: { label: string; value: unknown }) {
  if (value == null) return null;
  return <CodeBlock label={label} text={jsonText(value)} language={typeof value === "string" ? undefined : "json"} />;
}
