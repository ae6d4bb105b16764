import { useMutation } from "@apollo/client/react";

import { type LabelledFragment, LabellingDocument, SetAgentLabellingDocument } from "@/api/generated";
import { readFresh, useLive } from "@/api/live";
import { Dialog } from "@/ui/Dialog";
import { TextArea, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { nonBlankLines } from "@/ui/format";
import { ListField } from "@/ui/ListField";
import { Pending } from "@/ui/states";
import { useEditor } from "@/ui/useEditor";

const NEW_QUESTION = { name: "", question: "", values: "" };

export function LabellingDialog({ id, onClose }: { id: string; onClose: () => void }) {
  const { data, error } = useLive(LabellingDocument, { id });
  return (
    <Dialog title="Labels" onClose={onClose}>
      {data?.agent ? <LabellingForm agent={data.agent} onClose={onClose} /> : <Pending error={error} />}
    </Dialog>
  );
}

function toDraft(agent?: LabelledFragment) {
  const { percent = 10, idleSeconds = 1800, questions = [] } = agent?.labelling ?? {};
  return {
    percent: String(percent),
    idleMinutes: String(idleSeconds / 60),
    questions: questions.map(({ name, question, values }) => ({ name, question, values: values.join("\n") })),
  };
}

function LabellingForm({ agent, onClose }: { agent: LabelledFragment; onClose: () => void }) {
  const [setLabelling] = useMutation(SetAgentLabellingDocument);
  const { bind, form } = useEditor({
    noun: "labelling",
    stored: agent,
    toDraft,
    readLatest: async (id) => (await readFresh(LabellingDocument, { id })).agent,
    async write({ percent, idleMinutes, questions }) {
      const input = {
        id: agent.id,
        percent: Number(percent),
        idleSeconds: Math.round(Number(idleMinutes) * 60),
        questions: questions.map((one) => ({ ...one, name: one.name.trim(), values: nonBlankLines(one.values) })),
      };
      await setLabelling({ variables: { input } });
    },
    onClose,
  });
  return (
    <Form submitLabel="Save" {...form}>
      <div className="wide-dialog">
        <ListField
          label="Questions"
          noun="question"
          hint="Each costs one model call for each labelled session. Without any, nothing is labelled."
          blank={NEW_QUESTION}
          {...bind("questions")}
        >
          {(_, bindItem) => (
            <>
              <TextField label="Name" placeholder="topic" required {...bindItem("name")} />
              <TextArea label="Question" placeholder="What did the customer want?" required {...bindItem("question")} />
              <TextArea label="Answers, one on each line" required {...bindItem("values")} />
            </>
          )}
        </ListField>
      </div>
      <div className="field-row">
        <TextField
          label="Share of sessions, in percent"
          type="number"
          min={1}
          max={100}
          required
          {...bind("percent")}
        />
        <TextField
          label="After minutes of silence"
          type="number"
          min={0}
          step="any"
          required
          {...bind("idleMinutes")}
        />
      </div>
    </Form>
  );
}
