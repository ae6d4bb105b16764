import { type Answer, type Interrupt, type QuestionField, questionOf, responseOf, type Typed } from "gql-server-client";
import { MessageCircleQuestion } from "lucide-react";

import { Button } from "@/ui/Button";
import { Picker, Select, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { useDraft } from "@/ui/useDraft";

import { useChat } from "./useChat";

const YES_OR_NO = [
  { value: "true", label: "Yes" },
  { value: "false", label: "No" },
];

/** A tool server's question: a form to fill in, or a link to open. */
export function ServerQuestion({ interrupt }: { interrupt: Interrupt }) {
  const { store } = useChat();
  const { text, toolServer, url, fields } = questionOf(interrupt);
  const defaults: Record<string, Typed> = Object.fromEntries(fields.map(({ name, initial }) => [name, initial]));
  const { draft, bind, discard } = useDraft(defaults, `form:${interrupt.id}`);
  const resolve = (answer: Answer) => store.resolve(interrupt.id, answer).then(discard);
  const accept = () => resolve(url ? { approved: true } : { response: responseOf(fields, draft) });

  return (
    <Form
      submitLabel={url ? "Continue" : "Answer"}
      onSubmit={accept}
      onCancel={() => store.dismiss(interrupt.id).then(discard)}
      notice={<Button onClick={() => resolve({ approved: false })}>Decline</Button>}
    >
      <h2>
        <MessageCircleQuestion />
        <span>
          The tool server <code>{toolServer}</code> has a question
        </span>
      </h2>
      <p>{text}</p>
      {url && (
        <a href={url} target="_blank" rel="noreferrer">
          {url}
        </a>
      )}
      {fields.map((field) => (
        <Field key={field.name} {...field} {...bind(field.name)} />
      ))}
    </Form>
  );
}

interface FieldProps extends QuestionField {
  value: Typed | undefined;
  onChange: (value: Typed) => void;
}

function Field({ label, hint, type, required, options: choices, value = "", onChange }: FieldProps) {
  const common = { label, hint, onChange };
  if (Array.isArray(value)) {
    return <Picker {...common} value={value} options={choices ?? []} whenEmpty="There is no choice." />;
  }
  const options = type === "boolean" ? YES_OR_NO : choices;
  if (options) {
    return <Select {...common} value={value} required={required} options={[{ value: "", label: "" }, ...options]} />;
  }
  return (
    <TextField
      {...common}
      value={value}
      required={required}
      {...((type === "number" || type === "integer") && { type: "number", step: "any" })}
    />
  );
}
