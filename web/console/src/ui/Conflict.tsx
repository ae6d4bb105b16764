import { useRef } from "react";

import { Button } from "./Button";
import { Notice } from "./Notice";

interface ConflictProps {
  noun: string;
  fields: { label: string; theirs: string; mine: string }[];
  onTheirs: () => void;
  onMine: () => void;
}

/** Both values of each field that two people changed. Choosing one's own submits the form around it. */
export function Conflict({ noun, fields, onTheirs, onMine }: ConflictProps) {
  const values = useRef<HTMLDivElement>(null);
  function overwrite() {
    onMine();
    values.current?.closest("form")?.requestSubmit();
  }
  return (
    <Notice tone="warning" title={`Someone else changed this ${noun} while you were editing`}>
      You both changed: {fields.map(({ label }) => label).join(", ")}. Nothing is saved yet. Either way, all other
      changes are kept.
      <div ref={values} className="conflict" role="group" aria-label="Both values" tabIndex={0}>
        {fields.map(({ label, theirs, mine }) => (
          <dl key={label}>
            <dt>Their {label}</dt>
            <dd className="plain-text">{theirs || <em>None</em>}</dd>
            <dt>Your {label}</dt>
            <dd className="plain-text">{mine || <em>None</em>}</dd>
          </dl>
        ))}
      </div>
      <div className="buttons">
        <Button onClick={onTheirs}>Load their version</Button>
        <Button onClick={overwrite}>Overwrite with mine</Button>
      </div>
    </Notice>
  );
}
