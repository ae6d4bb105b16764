import { Select, TextField } from "@/ui/fields";
import { namesAsOptions } from "@/ui/options";

interface ModelFieldProps {
  providers: string[];
  warnings?: string[];
  /** `provider` or `provider:name`. It is one value, so that two people's edits never mix into a third model. */
  value: string;
  onChange: (value: string) => void;
}

export function ModelField({ providers, warnings, value, onChange }: ModelFieldProps) {
  // Only the first colon divides: a model's own name may hold more.
  const [provider = "", ...rest] = value.split(":");
  const name = rest.join(":");
  const change = (provider: string, name: string) => onChange(name ? `${provider}:${name}` : provider);
  return (
    <div className="field-row">
      <Select
        label="Provider"
        options={namesAsOptions([...providers, provider])}
        value={provider}
        onChange={(picked) => change(picked, name)}
      />
      <TextField
        label="Model name"
        placeholder="If the provider has several"
        warnings={warnings}
        value={name}
        onChange={(typed) => change(provider, typed.trim())}
      />
    </div>
  );
}
