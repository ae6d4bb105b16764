import { type ComponentProps, type ReactNode, useId } from "react";

interface FieldProps<Value> {
  label: string;
  hint?: ReactNode;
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
  children: (ids: { id: string; "aria-describedby": string | undefined }) => ReactNode;
}

function Labelled({ label, hint, children }: LabelledProps) {
  const id = useId();
  const hintId = hint ? `${id}-hint` : undefined;
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {children({ id, "aria-describedby": hintId })}
      {hint && (
        <p id={hintId} className="hint">
          {hint}
        </p>
      )}
    </div>
  );
}

export function TextField({ label, hint, onChange, ...rest }: FieldProps<string> & Native<"input">) {
  return (
    <Labelled label={label} hint={hint}>
      {(ids) => <input autoComplete="off" {...ids} {...rest} onChange={(event) => onChange(event.target.value)} />}
    </Labelled>
  );
}

export function TextArea({ label, hint, onChange, ...rest }: FieldProps<string> & Native<"textarea">) {
  return (
    <Labelled label={label} hint={hint}>
      {(ids) => <textarea {...ids} {...rest} onChange={(event) => onChange(event.target.value)} />}
    </Labelled>
  );
}

type SelectProps = FieldProps<string> & Native<"select"> & { options: Option[] };

export function Select({ label, hint, options, onChange, ...rest }: SelectProps) {
  return (
    <Labelled label={label} hint={hint}>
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
export function Picker({ label, hint, options, whenEmpty, value, onChange }: PickerProps) {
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
    </fieldset>
  );
}
