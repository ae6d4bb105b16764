import { useMutation } from "@apollo/client/react";
import { useState } from "react";

import { errorCode } from "@/api/errors";
import { AgentVersionsDocument, RestoreAgentDocument, type VersionFragment } from "@/api/generated";
import { readFresh, useLive } from "@/api/live";
import { Dialog } from "@/ui/Dialog";
import { Select } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { jsonText } from "@/ui/format";
import { Pending } from "@/ui/states";
import { showSuccess } from "@/ui/toast";

import { lineDiff } from "./lineDiff";

const asText = (value: unknown) => (value == null ? "" : jsonText(value));

/** All that a restore changes, as text, under the labels of the agent's form. */
const settingsOf = (version: VersionFragment) => ({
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

export function VersionsDialog({ id, onClose }: { id: string; onClose: () => void }) {
  const { data, error } = useLive(AgentVersionsDocument, { id });
  const [restoreAgent] = useMutation(RestoreAgentDocument);
  const [picked, setPicked] = useState<string>();
  /** The present version when the comparison was first shown, or when a restore last warned of a newer one. */
  const [seen, setSeen] = useState<number>();
  const [current, ...earlier] = data?.agent?.versions ?? [];
  const chosen = earlier.find(({ version }) => String(version) === picked) ?? earlier[0];
  if (current && chosen && seen === undefined) {
    setSeen(current.version);
    setPicked(String(chosen.version));
  }
  const options = earlier.map(({ version, createdAt }) => ({
    value: String(version),
    label: `Version ${version} · ${new Date(createdAt).toLocaleString()}`,
  }));

  async function restore(version: number, expectedVersion = 0) {
    try {
      await restoreAgent({ variables: { id, version, expectedVersion } });
    } catch (error) {
      if (errorCode(error) !== "CONFLICT") throw error;
      setSeen((await readFresh(AgentVersionsDocument, { id })).agent?.versions[0]?.version);
      throw new Error("Someone saved this agent meanwhile, so nothing was restored. Check the new comparison.", {
        cause: error,
      });
    }
    showSuccess(`Version ${version} is restored.`);
    onClose();
  }

  return (
    <Dialog title="Versions" onClose={onClose}>
      {!data && <Pending error={error} />}
      {data && !chosen && <p className="muted">This agent has not been changed since it was made.</p>}
      {current && chosen && (
        <Form
          submitLabel={`Restore version ${chosen.version}`}
          onSubmit={() => restore(chosen.version, seen)}
          onCancel={onClose}
        >
          <Select
            label="Earlier version"
            hint={`Below is what restoring it changes in version ${current.version}, the present one.`}
            options={options}
            value={String(chosen.version)}
            onChange={setPicked}
          />
          <Changes from={current} to={chosen} />
        </Form>
      )}
    </Dialog>
  );
}

function Changes({ from, to }: { from: VersionFragment; to: VersionFragment }) {
  const [before, after] = [settingsOf(from), settingsOf(to)];
  const changed = (Object.keys(before) as (keyof typeof before)[]).filter((name) => before[name] !== after[name]);
  return (
    <div className="fields wide-dialog">
      {changed.map((name) => (
        <fieldset key={name} className="field">
          <legend>{name}</legend>
          <div className="diff mono">
            {lineDiff(before[name], after[name]).map(({ change, text }, index) => {
              if (change === "removed")
                return (
                  <del key={index} data-tone="danger">
                    − {text}
                  </del>
                );
              if (change === "added")
                return (
                  <ins key={index} data-tone="success">
                    + {text}
                  </ins>
                );
              return <span key={index}>{`  ${text}`}</span>;
            })}
          </div>
        </fieldset>
      ))}
      {changed.length === 0 && <p className="hint">Restoring it changes nothing.</p>}
    </div>
  );
}
