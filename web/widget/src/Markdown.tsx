import { CITATION_MARKERS } from "gql-server-client";
import { Image } from "lucide";
import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";

import { Icon, Link } from "./controls";
import { decode } from "./entities";
import { useWords } from "./words";

const MARKERS = new RegExp(`(${CITATION_MARKERS.source})`, "i");
/** Quotes or lists nested a hundred deep, as from a model caught in a loop. */
const TOO_DEEP = /^(?:[ \t]*(?:>|[-+*][ \t]|\d{1,9}[.)][ \t])){100}/m;

/** Draws a citation's number. It returns nothing for a number that the model made up. */
type MarkerView = (marker: number) => ComponentChildren;

/** Builds elements from the parser's tokens, and never from HTML. So whatever the text holds, it stays text. */
export function Markdown({ text, markerView }: { text: string; markerView?: MarkerView }) {
  const words = useWords();
  const parsed = useMemo(() => parse(text), [text]);

  const draw = (tokens: Token[], inLink = false): ComponentChildren =>
    (tokens as MarkedToken[]).map((token) => drawOne(token, inLink));

  function drawOne(token: MarkedToken, inLink: boolean): ComponentChildren {
    const inner = "tokens" in token && token.tokens && draw(token.tokens, inLink || token.type === "link");
    switch (token.type) {
      case "text":
        return inner || (markerView && !inLink ? withMarkers(decode(token.text), markerView) : decode(token.text));
      case "paragraph":
        return <p>{inner}</p>;
      case "heading":
        return (
          <p class="heading" role="heading" aria-level={3}>
            {inner}
          </p>
        );
      case "strong":
        return <strong>{inner}</strong>;
      case "em":
        return <em>{inner}</em>;
      case "del":
        // A single tilde is far more often a range, as in 5~10, than a deletion.
        return token.raw.startsWith("~~") ? <del>{inner}</del> : ["~", inner, "~"];
      case "blockquote":
        return <blockquote>{inner}</blockquote>;
      case "codespan":
        return <code>{token.text}</code>;
      case "code":
        return (
          <pre tabIndex={0} dir="ltr">
            {token.text}
          </pre>
        );
      case "link":
        return <Link href={decode(token.href)}>{inner}</Link>;
      case "image":
        // Loading it would send its address, and whatever the model put there, to another host.
        return (
          <Link href={inLink ? "" : decode(token.href)}>
            <Icon icon={Image} /> {token.text || words.image}
          </Link>
        );
      case "list": {
        const items = token.items.map((item) => <li>{draw(item.tokens)}</li>);
        return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
      }
      case "checkbox":
        return token.checked ? "☑ " : "☐ ";
      case "table":
        return (
          <div class="table" tabIndex={0}>
            <table>
              <thead>{row(token.header, "th")}</thead>
              <tbody>{token.rows.map((cells) => row(cells, "td"))}</tbody>
            </table>
          </div>
        );
      case "br":
        return <br />;
      case "hr":
        return <hr />;
      case "escape":
        return token.text;
      case "space":
      case "def":
        return null;
      default:
        return token.raw;
    }
  }

  const row = (cells: Tokens.TableCell[], Cell: "th" | "td") => (
    <tr>
      {cells.map(({ tokens, align }) => (
        <Cell style={{ textAlign: align }}>{draw(tokens)}</Cell>
      ))}
    </tr>
  );

  return (
    <div class="markdown" dir="auto">
      {parsed ? draw(parsed) : <p class="plain">{text}</p>}
    </div>
  );
}

function parse(text: string) {
  try {
    return TOO_DEEP.test(text) ? undefined : Lexer.lex(text, { gfm: true, breaks: true });
  } catch {
    // Other nesting, such as of emphasis, can run the parser out of stack.
    return undefined;
  }
}

/** A marker becomes a button for each of its numbers, unless one of them names no citation. */
function withMarkers(text: string, markerView: MarkerView) {
  return text.split(MARKERS).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const views = (piece.split("†")[0]?.match(/\d+/g) ?? []).map((number) => markerView(Number(number)));
    return views.every(Boolean) ? views : piece;
  });
}
