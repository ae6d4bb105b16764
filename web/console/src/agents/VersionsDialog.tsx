import { useMutation } from "@apollo/client/react";
import { useState } from "react";

import { errorCode } from "@/api/errors";
import { AgentVersionsDocument, RestoreAgentDocument } from "@/api/generated";
import { readFresh, useLive } from "@/api/live";
import { Dialog } from "@/ui/Dialog";
import { Select } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Pending } from "@/ui/states";
import { showSuccess } from "@/ui/toast";

import { Changes } from "./Changes";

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
          <div className="wide-dialog">
            <Changes from={current} to={chosen} />
          </div>
        </Form>
      )}
    </Dialog>
  );
}
