import { toJsxRuntime } from "hast-util-to-jsx-runtime";
import { common, createLowlight } from "lowlight";
import { memo, type ReactNode } from "react";
import { Fragment, jsx, jsxs } from "react/jsx-runtime";

import { CopyButton } from "@/ui/Button";
import { jsonText } from "@/ui/format";

const lowlight = createLowlight(common);
const LONGEST_HIGHLIGHTED = 20_000;

function highlight(text: string, language?: string) {
  if (!language || !lowlight.registered(language) || text.length > LONGEST_HIGHLIGHTED) return text;
  return toJsxRuntime(lowlight.highlight(language, text), { Fragment, jsx, jsxs }) as ReactNode;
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
