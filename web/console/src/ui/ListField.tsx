import { Plus, X } from "lucide-react";
import { type ReactNode, useRef } from "react";
import { flushSync } from "react-dom";

import { Button, IconButton } from "./Button";

type Bind<Item> = <Name extends keyof Item>(name: Name) => { value: Item[Name]; onChange: (to: Item[Name]) => void };

interface ListFieldProps<Item> {
  label: string;
  /** What one item is called. */
  noun: string;
  hint?: ReactNode;
  /** What a new item begins as. */
  blank: Item;
  value: Item[];
  onChange: (items: Item[]) => void;
  children: (item: Item, bind: Bind<Item>) => ReactNode;
}

/** Edits any number of items, each with the same fields. */
export function ListField<Item>({ label, noun, hint, blank, value, onChange, children }: ListFieldProps<Item>) {
  const list = useRef<HTMLDivElement>(null);
  const adder = useRef<HTMLButtonElement>(null);
  function add() {
    flushSync(() => onChange([...value, blank]));
    list.current?.lastElementChild?.querySelector<HTMLElement>("input, select")?.focus();
  }
  function remove(index: number) {
    onChange(value.toSpliced(index, 1));
    adder.current?.focus();
  }
  return (
    <fieldset className="field">
      <legend>{label}</legend>
      <div ref={list}>
        {value.map((item, index) => (
          <div key={index} className="list-item" role="group" aria-label={`${noun} ${index + 1}`}>
            <div className="field-row">
              {children(item, (name) => ({
                value: item[name],
                onChange: (to) => onChange(value.with(index, { ...item, [name]: to })),
              }))}
            </div>
            <IconButton icon={X} label={`Remove this ${noun}`} onClick={() => remove(index)} />
          </div>
        ))}
      </div>
      <Button ref={adder} icon={Plus} onClick={add}>
        Add a {noun}
      </Button>
      <p className="hint">{hint}</p>
    </fieldset>
  );
}
