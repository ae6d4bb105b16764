import { Check, CircleHelp, Wrench, X } from "lucide-react";
import { useMemo } from "react";
import { Link } from "wouter";

import type { ReplyFragment, ResultFragment } from "@/api/generated";
import { messageHref } from "@/sessions/labels";
import { count, duration, jsonText } from "@/ui/format";
import { dollars } from "@/usage/measures";

import { describeCheck } from "./checks";
import { counterparts, markDifferences } from "./marks";

type Side = "old" | "new";

const SOURCES = { RECORDING: "Recorded result", LIVE: "Really ran", NOT_RECORDED: "Not made" };

function changeOf({ passed, originalPassed }: ResultFragment) {
  if (passed === null) return { label: "No verdict", tone: "neutral" };
  if (originalPassed === null)
    return passed ? { label: "Passes", tone: "success" } : { label: "Fails", tone: "danger" };
  if (passed) return originalPassed ? { label: "Still passes", tone: "neutral" } : { label: "Better", tone: "success" };
  return originalPassed ? { label: "Worse", tone: "danger" } : { label: "Still fails", tone: "warning" };
}

/** One trial: the past reply beside the new one. */
export function Comparison({ result }: { result: ResultFragment }) {
  const { message, original, replayed, trial } = result;
  const { label, tone } = changeOf(result);
  const asked = result.case?.content ?? message?.inReplyTo?.content;
  return (
    <li className="comparison">
      <div className="comparison-head">
        <span className="badge" data-tone={tone}>
          {label}
        </span>
        <h3 className="plain-text">
          {[result.case?.name, asked].filter(Boolean).join(": ") || "A message without text"}
        </h3>
        {trial > 1 && <span className="tag">Trial {trial}</span>}
        {message && <Link href={messageHref(message.session.id, message.id)}>Conversation</Link>}
      </div>
      <div className="comparison-sides">
        {original && <Reply side="old" reply={original} other={replayed} />}
        {replayed && <Reply side="new" reply={replayed} other={original} />}
      </div>
    </li>
  );
}

const callsOf = (reply: ReplyFragment) =>
  reply.calls.map((call) => ({ ...call, text: jsonText(call.arguments ?? {}) }));

function Reply({ side, reply, other }: { side: Side; reply: ReplyFragment; other: ReplyFragment | null }) {
  const { tokens, cost, seconds } = reply;
  const calls = callsOf(reply);
  const paired = other ? counterparts(calls, callsOf(other)) : calls;
  const spent = [
    tokens !== null && count(tokens, "token"),
    cost !== null && dollars(cost),
    seconds !== null && duration(seconds * 1000),
  ];
  const title = side === "old" ? "Past reply" : "New reply";
  return (
    <div className="comparison-side" role="group" aria-label={title}>
      <div className="chart-line hint">
        <strong>{title}</strong>
        <span>{spent.filter(Boolean).join(" · ")}</span>
      </div>
      {calls.map(({ name, text, source }, index) => (
        <div key={index} className="compared-call">
          <p>
            <Wrench />
            <code>
              <Marked side={side} text={name} other={paired[index]?.name ?? ""} />
            </code>
            {source && <span className="hint">{SOURCES[source]}</span>}
          </p>
          <pre className="mono plain-text">
            <Marked side={side} text={text} other={paired[index]?.text ?? ""} />
          </pre>
        </div>
      ))}
      <p className="plain-text">
        <Marked side={side} text={reply.text} other={(other ?? reply).text} />
      </p>
      {reply.error && <p className="run-error">{reply.error.message}</p>}
      <ul className="check-verdicts">
        {reply.verdicts.map(({ check, passed, reason }, index) => (
          <li key={index} data-tone={passed === null ? "neutral" : passed ? "success" : "danger"}>
            {passed === null && <CircleHelp role="img" aria-label="No verdict" />}
            {passed === true && <Check role="img" aria-label="Passed" />}
            {passed === false && <X role="img" aria-label="Failed" />}
            <div>
              {describeCheck(check)}
              {reason && <p className="hint">{reason}</p>}
            </div>
          </li>
        ))}
      </ul>
    </div>
  );
}

function Marked({ side, text, other }: { side: Side; text: string; other: string }) {
  const pieces = useMemo(() => markDifferences(text, other, side), [text, other, side]);
  const Mark = side === "old" ? "del" : "ins";
  return pieces.map(({ text, marked }, index) =>
    marked ? (
      <Mark key={index} data-tone={side === "old" ? "danger" : "success"}>
        {text}
      </Mark>
    ) : (
      text
    ),
  );
}
