import { ImageOff } from "lucide-react";
import { memo, type ReactNode, useDeferredValue } from "react";
import ReactMarkdown, { type Components, type Options } from "react-markdown";
import remarkGfm from "remark-gfm";

import { ErrorBoundary } from "@/ui/ErrorBoundary";

import { CodeBlock } from "./CodeBlock";
import { Markers, remarkMarkers } from "./markers";

// A single tilde is far more often a range, as in 5~10, than a deletion.
const PLUGINS: Options["remarkPlugins"] = [[remarkGfm, { singleTilde: false }], remarkMarkers];

/** Quotes or lists nested a hundred deep, as from a model caught in a loop. Thousands would freeze Firefox. */
const TOO_DEEP = /^(?:[ \t]*(?:>|[-+*][ \t]|\d{1,9}[.)][ \t])){100}/m;

export const webAddressOnly = (url: string) => (/^(https?:\/\/|mailto:)/i.test(url) ? url : undefined);

export function ExternalLink({ href, children }: { href?: string; children?: ReactNode }) {
  if (!href) return <span>{children}</span>;
  return (
    <a href={href} title={href} target="_blank" rel="noreferrer">
      {children}
    </a>
  );
}

const COMPONENTS: Components = {
  a: ExternalLink,
  cite: Markers,
  // Loading an image would send its URL, and whatever the model put there, to another host.
  img: ({ src, alt }) => (
    <ExternalLink href={src}>
      <ImageOff /> {alt || "Image"}
    </ExternalLink>
  ),
  pre({ node }) {
    const code = node?.children[0];
    if (code?.type !== "element") return null;
    const text = code.children.map((child) => (child.type === "text" ? child.value : "")).join("");
    const language = /language-(\S+)/.exec(String(code.properties.className))?.[1];
    return <CodeBlock label={language ?? "text"} language={language} text={text.replace(/\n$/, "")} />;
  },
  table: ({ children }) => (
    <div className="table-scroll" tabIndex={0}>
      <table>{children}</table>
    </div>
  ),
  input: ({ checked }) => <input type="checkbox" checked={checked} aria-label="Done" disabled />,
};

const Parsed = memo(function Parsed({ text }: { text: string }) {
  return (
    <ReactMarkdown remarkPlugins={PLUGINS} components={COMPONENTS} urlTransform={webAddressOnly}>
      {text}
    </ReactMarkdown>
  );
});

/** Raw HTML shows as text. While tokens come faster than they can be parsed, some are shown together. */
export function Markdown({ text }: { text: string }) {
  const deferred = useDeferredValue(text);
  const plain = <p className="plain-text">{text}</p>;
  return (
    <div className="markdown" dir="auto">
      {/* Other nesting, such as of emphasis, can run the parser out of stack. */}
      <ErrorBoundary fallback={() => plain}>
        {TOO_DEEP.test(deferred) ? plain : <Parsed text={deferred} />}
      </ErrorBoundary>
    </div>
  );
}
