import type { Interrupt } from "./session/state.js";

/** What a form's control holds: the chosen values if the field's `type` is `array`, and text otherwise. */
export type Typed = string | string[];

export interface QuestionField {
  name: string;
  label: string;
  hint: string | undefined;
  /** As in JSON Schema. A `boolean` is typed as "true" or "false". */
  type: string;
  required: boolean;
  options: { value: string; label: string }[] | undefined;
  initial: Typed;
  min: number | undefined;
  max: number | undefined;
}

export interface Question {
  /** What is asked, if the request has words for it. */
  text: string | undefined;
  /** Set if a tool server asks. It wants its `fields` filled in, or its `url` visited. */
  toolServer: string | undefined;
  url: string | undefined;
  fields: QuestionField[];
  /** Set if the answer must be JSON of this schema, and not text. */
  schema: unknown;
}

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
  minimum?: number;
  maximum?: number;
}

/** A request is free-form: an outside agent chooses its keys. */
interface Request {
  question?: unknown;
  message?: unknown;
  title?: unknown;
  toolServer?: string;
  url?: string;
  fields?: string[];
  schema?: { type?: string; properties?: Record<string, FieldSchema>; required?: string[] } | null;
}

/** What to show for an interrupt that asks a question, or that asks for approval in words of its own. */
export function questionOf({ request }: Pick<Interrupt, "request">): Question {
  const { question, message, title, toolServer, url, fields, schema } = Object(request) as Request;
  const names = toolServer && Array.isArray(fields) ? fields : [];
  return {
    text: [question, message, title].find((value) => typeof value === "string"),
    toolServer,
    url: url && /^https?:\/\//.test(url) ? url : undefined,
    fields: names.map((name) => fieldOf(name, schema?.properties?.[name] ?? {}, !!schema?.required?.includes(name))),
    schema: toolServer || !schema || schema.type === "string" ? undefined : schema,
  };
}

/** The `response` for a tool server's form, given what was typed by field name. */
export function responseOf(fields: QuestionField[], typed: Partial<Record<string, Typed>>) {
  const filled = fields.filter(({ name, required }) => required || typed[name]?.length);
  return Object.fromEntries(filled.map(({ name, type }) => [name, valueOf(type, typed[name] ?? "")]));
}

function fieldOf(name: string, schema: FieldSchema, required: boolean): QuestionField {
  const { type = "string", title: label = name, description: hint, minimum: min, maximum: max } = schema;
  const initial = Array.isArray(schema.default) ? schema.default : type === "array" ? [] : String(schema.default ?? "");
  return { name, label, hint, type, required, options: optionsOf(schema.items ?? schema), initial, min, max };
}

function optionsOf(choices: Choices) {
  const titled = (choices.oneOf ?? choices.anyOf)?.map((one) => ({ value: one.const, label: one.title ?? one.const }));
  return titled ?? choices.enum?.map((value, place) => ({ value, label: choices.enumNames?.[place] ?? value }));
}

function valueOf(type: string, typed: Typed) {
  if (type === "boolean") return typed === "true";
  return type === "number" || type === "integer" ? Number(typed) : typed;
}
