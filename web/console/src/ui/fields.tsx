import { TriangleAlert } from "lucide-react";
import { type ComponentProps, type ReactNode, useId } from "react";

interface FieldProps<Value> {
  label: string;
  hint?: ReactNode;
  /** Why the saved value will not work as it reads. */
  warnings?: string[];
  value: Value;
  onChange: (value: Value) => void;
}

type Native<Tag extends "input" | "textarea" | "select"> = Omit<ComponentProps<Tag>, "value" | "onChange">;

export interface Option {
  value: string;
  label: string;
}

interface LabelledProps {
  label: string;
  hint: ReactNode;
  warnings: string[] | undefined;
  children: (ids: { id: string; "aria-describedby": string | undefined }) => ReactNode;
}

export function Warnings({ texts = [] }: { texts: string[] | undefined }) {
  return texts.map((text) => (
    <p key={text} className="field-warning">
      <TriangleAlert /> {text}
    </p>
  ));
}

function Labelled({ label, hint, warnings, children }: LabelledProps) {
  const id = useId();
  const hintId = hint || warnings?.length ? `${id}-hint` : undefined;
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {children({ id, "aria-describedby": hintId })}
      {hintId && (
        <div id={hintId} className="hint">
          {hint}
          <Warnings texts={warnings} />
        </div>
      )}
    </div>
  );
}

export function TextField({ label, hint, warnings, onChange, ...rest }: FieldProps<string> & Native<"input">) {
  return (
    <Labelled label={label} hint={hint} warnings={warnings}>
      {(ids) => <input autoComplete="off" {...ids} {...rest} onChange={(event) => onChange(event.target.value)} />}
    </Labelled>
  );
}

export function TextArea({ label, hint, warnings, onChange, ...rest }: FieldProps<string> & Native<"textarea">) {
  return (
    <Labelled label={label} hint={hint} warnings={warnings}>
      {(ids) => <textarea {...ids} {...rest} onChange={(event) => onChange(event.target.value)} />}
    </Labelled>
  );
}

type SelectProps = FieldProps<string> & Native<"select"> & { options: Option[] };

export function Select({ label, hint, warnings, options, onChange, ...rest }: SelectProps) {
  return (
    <Labelled label={label} hint={hint} warnings={warnings}>
      {(ids) => (
        <select {...ids} {...rest} onChange={(event) => onChange(event.target.value)}>
          {options.map((option) => (
            <option key={option.value} value={option.value}>
              {option.label}
            </option>
          ))}
        </select>
      )}
    </Labelled>
  );
}

type PickerProps = FieldProps<string[]> & { options: Option[]; whenEmpty: ReactNode };

/** Picks any number of options, and keeps them in the order picked. */
export function Picker({ label, hint, warnings, options, whenEmpty, value, onChange }: PickerProps) {
  const toggle = (item: string) =>
    onChange(value.includes(item) ? value.filter((other) => other !== item) : [...value, item]);
  return (
    <fieldset className="field">
      <legend>{label}</legend>
      {options.length > 0 && (
        <div className="picker">
          {options.map((option) => (
            <label key={option.value}>
              <input type="checkbox" checked={value.includes(option.value)} onChange={() => toggle(option.value)} />
              {option.label}
            </label>
          ))}
        </div>
      )}
      <p className="hint">{options.length > 0 ? hint : whenEmpty}</p>
      <Warnings texts={warnings} />
    </fieldset>
  );
}
