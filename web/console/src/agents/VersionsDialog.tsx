import { useMutation, useQuery } from "@apollo/client/react";
import { useState } from "react";

import { AgentVersionsDocument, RestoreAgentDocument, type VersionFragment } from "@/api/generated";
import { Dialog } from "@/ui/Dialog";
import { Select } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { jsonText } from "@/ui/format";
import { Pending } from "@/ui/states";
import { showSuccess } from "@/ui/toast";

import { lineDiff } from "./lineDiff";

const COMPARED = {
  name: "Name",
  description: "Description",
  model: "Model",
  fallbackModels: "Fallback models",
  instructions: "Instructions",
  configuration: "Model settings",
  outputSchema: "Output schema",
  summarizeHistory: "Summarises history",
  tools: "Tools",
  approvalTools: "Needs approval",
  staffApprovalTools: "Needs staff approval",
} as const;

const asText = (value: unknown) => (Array.isArray(value) ? value.join("\n") : value == null ? "" : jsonText(value));

interface VersionsDialogProps {
  id: string;
  onRestored: () => Promise<unknown>;
  onClose: () => void;
}

export function VersionsDialog({ id, onRestored, onClose }: VersionsDialogProps) {
  const { data, error } = useQuery(AgentVersionsDocument, { variables: { id }, fetchPolicy: "no-cache" });
  const [restoreAgent] = useMutation(RestoreAgentDocument);
  const [picked, setPicked] = useState<string>();
  const [current, ...earlier] = data?.agent?.versions ?? [];
  const chosen = earlier.find(({ version }) => String(version) === picked) ?? earlier[0];
  const options = earlier.map(({ version, createdAt }) => ({
    value: String(version),
    label: `Version ${version} · ${new Date(createdAt).toLocaleString()}`,
  }));

  async function restore(version: number) {
    await restoreAgent({ variables: { id, version } });
    await onRestored();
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
          onSubmit={() => restore(chosen.version)}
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
  const changed = (Object.keys(COMPARED) as (keyof typeof COMPARED)[]).filter(
    (name) => asText(from[name]) !== asText(to[name]),
  );
  return (
    <div className="fields wide-dialog">
      {changed.map((name) => (
        <fieldset key={name} className="field">
          <legend>{COMPARED[name]}</legend>
          <div className="diff mono">
            {lineDiff(asText(from[name]), asText(to[name])).map(({ change, text }, index) => {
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
      <p className="hint">
        {changed.length === 0 && "No difference shows. "}Subagents, knowledge, scripts, avatar and visibility are not
        compared here.
      </p>
    </div>
  );
}
