import type { Answer, Interrupt } from "gql-server-client";
import { MessageCircleQuestion } from "lucide-react";

import { Button } from "@/ui/Button";
import { type Option, Picker, Select, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { useDraft } from "@/ui/useDraft";

import { useChat } from "./useChat";

interface Choices {
  enum?: string[];
  enumNames?: string[];
  oneOf?: { const: string; title?: string }[];
  anyOf?: { const: string; title?: string }[];
}

/** One of the flat fields that MCP allows in a form. */
interface FieldSchema extends Choices {
  type?: string;
  title?: string;
  description?: string;
  default?: string | number | boolean | string[];
  items?: Choices;
}

interface Request {
  question: string;
  toolServer: string;
  url?: string;
  fields?: string[];
  schema?: { properties?: Record<string, FieldSchema>; required?: string[] };
}

type Typed = string | string[];

const YES_OR_NO = [
  { value: "true", label: "Yes" },
  { value: "false", label: "No" },
];

function optionsOf(choices: Choices = {}): Option[] | undefined {
  const titled = (choices.oneOf ?? choices.anyOf)?.map((one) => ({ value: one.const, label: one.title ?? one.const }));
  return titled ?? choices.enum?.map((value, place) => ({ value, label: choices.enumNames?.[place] ?? value }));
}

const isNumeric = ({ type }: FieldSchema) => type === "number" || type === "integer";

function defaultOf(schema: FieldSchema): Typed {
  if (Array.isArray(schema.default)) return schema.default;
  return schema.type === "array" ? [] : String(schema.default ?? "");
}

function valueOf(schema: FieldSchema, typed: Typed) {
  if (schema.type === "boolean") return typed === "true";
  return isNumeric(schema) ? Number(typed) : typed;
}

/** A tool server's question: a form to fill in, or a link to open. */
export function ServerQuestion({ interrupt }: { interrupt: Interrupt }) {
  const { store } = useChat();
  const { question, toolServer, url, fields: names = [], schema } = interrupt.request as Request;
  const fields = names.map((name) => ({
    name,
    schema: schema?.properties?.[name] ?? {},
    required: schema?.required?.includes(name) ?? false,
  }));
  const defaults: Record<string, Typed> = Object.fromEntries(fields.map((one) => [one.name, defaultOf(one.schema)]));
  const { draft, bind, discard } = useDraft(defaults, `form:${interrupt.id}`);
  const resolve = (answer: Answer) => store.resolve(interrupt.id, answer).then(discard);

  function accept() {
    const filled = fields.filter(({ name, required }) => required || draft[name]?.length);
    const values = Object.fromEntries(filled.map((one) => [one.name, valueOf(one.schema, draft[one.name] ?? "")]));
    return resolve(url ? { approved: true } : { response: values });
  }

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
      <p>{question}</p>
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

interface FieldProps {
  name: string;
  schema: FieldSchema;
  required: boolean;
  value: Typed | undefined;
  onChange: (value: Typed) => void;
}

function Field({ name, schema, required, value = "", onChange }: FieldProps) {
  const common = { label: schema.title ?? name, hint: schema.description, onChange };
  if (Array.isArray(value)) {
    return <Picker {...common} value={value} options={optionsOf(schema.items) ?? []} whenEmpty="There is no choice." />;
  }
  const options = schema.type === "boolean" ? YES_OR_NO : optionsOf(schema);
  if (options) {
    return <Select {...common} value={value} required={required} options={[{ value: "", label: "" }, ...options]} />;
  }
  return (
    <TextField
      {...common}
      value={value}
      required={required}
      {...(isNumeric(schema) && { type: "number", step: "any" })}
    />
  );
}
