import { diffArrays } from "diff";

import type { VersionFragment } from "@/api/generated";
import { jsonText } from "@/ui/format";

type Settings = Omit<VersionFragment, "__typename" | "createdAt">;

const asText = (value: unknown) => (value == null ? "" : jsonText(value));

/** All that a version holds, as text, under the labels of the agent's form. */
const settingsOf = (version: Settings) => ({
  Name: version.name,
  Avatar: asText(version.avatar),
  Description: asText(version.description),
  Visibility: version.visibility === "PRIVATE" ? "Private" : "Public",
  Model: version.model,
  "Fallback models": version.fallbackModels.join("\n"),
  Instructions: asText(version.instructions),
  "Model settings": asText(version.configuration),
  "Output schema": asText(version.outputSchema),
  "The oldest turns of a long session": version.summarizeHistory ? "Summarised" : "Left out",
  Tools: version.tools.join("\n"),
  "Needs approval": version.approvalTools.join("\n"),
  "Needs staff approval": version.staffApprovalTools.join("\n"),
  Guards: version.guards.join("\n"),
  "Tools shown to users": version.visibleTools.join("\n"),
  Reasoning: version.showReasoning ? "Shown to users" : "For staff only",
  Knowledge: version.knowledgeBases.map(({ name }) => name).join("\n"),
  Subagents: version.subagents.map(({ name, handle }) => `${name} (@${handle})`).join("\n"),
  "Set-up scripts": version.setupScripts.join("\n"),
  "Clean-up scripts": version.cleanupScripts.join("\n"),
});

/** The settings in which two versions of an agent differ, line by line. */
export function Changes({ from, to }: { from: Settings; to: Settings }) {
  const [before, after] = [settingsOf(from), settingsOf(to)];
  const changed = (Object.keys(before) as (keyof typeof before)[]).filter((name) => before[name] !== after[name]);
  return (
    <div className="fields">
      {changed.map((name) => (
        <fieldset key={name} className="field">
          <legend>{name}</legend>
          <div className="diff mono">
            <Lines before={before[name]} after={after[name]} />
          </div>
        </fieldset>
      ))}
      {changed.length === 0 && <p className="hint">It changes nothing.</p>}
    </div>
  );
}

const CONTEXT_LINES = 2;

const linesOf = (text: string) => (text ? text.split("\n") : []);

/** Of a long stretch that is unchanged, only the lines next to a change. */
function folded(lines: string[], isFirst: boolean, isLast: boolean) {
  const [head, tail] = [isFirst ? [] : lines.slice(0, CONTEXT_LINES), isLast ? [] : lines.slice(-CONTEXT_LINES)];
  const hidden = lines.length - head.length - tail.length;
  return hidden > CONTEXT_LINES ? [...head, `⋯ ${hidden} unchanged lines`, ...tail] : lines;
}

function Lines({ before, after }: { before: string; after: string }) {
  const runs = diffArrays(linesOf(before), linesOf(after));
  return runs.flatMap(({ value, added, removed }, run) =>
    (added || removed ? value : folded(value, run === 0, run === runs.length - 1)).map((text, line) => {
      const key = `${run}:${line}`;
      if (removed)
        return (
          <del key={key} data-tone="danger">
            − {text}
          </del>
        );
      if (added)
        return (
          <ins key={key} data-tone="success">
            + {text}
          </ins>
        );
      return <span key={key}>{`  ${text}`}</span>;
    }),
  );
}
