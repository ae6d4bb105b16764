import { useCapabilities } from "@/agents/useCapabilities";
import type { CheckInput } from "@/api/generated";
import { Select, TextField } from "@/ui/fields";
import { ListField } from "@/ui/ListField";

export interface Check {
  kind: string;
  value: string;
}

const KINDS: Record<string, { label: string; asks: string; example: string }> = {
  contains: { label: "Contains", asks: "Text", example: "five days" },
  lacks: { label: "Does not contain", asks: "Text", example: "guarantee" },
  matches: { label: "Matches", asks: "Regular expression", example: "\\d+ days" },
  callsTool: { label: "Calls", asks: "Tool", example: "refund" },
  avoidsTool: { label: "Does not call", asks: "Tool", example: "refund" },
  judge: { label: "A judge finds", asks: "Requirement", example: "It says when the money arrives." },
  function: { label: "Passes the function", asks: "Name in experiments.functions", example: "is_short" },
};

export const NEW_CHECK: Check = { kind: "contains", value: "" };

export const describeCheck = ({ kind, value }: Check) => `${KINDS[kind]?.label ?? kind} “${value}”`;

export const toCheckInputs = (checks: Check[]) =>
  checks.map(({ kind, value }) => ({ [kind]: value }) as unknown as CheckInput);

export function ChecksField(props: { label: string; value: Check[]; onChange: (checks: Check[]) => void }) {
  const hasJudge = useCapabilities().capabilities?.hasJudge ?? true;
  const options = Object.entries(KINDS)
    .filter(([kind]) => hasJudge || kind !== "judge")
    .map(([value, { label }]) => ({ value, label }));
  const noJudge = "To have a model judge replies, set judge_model under [experiments] in gql-server.toml.";
  return (
    <ListField noun="check" blank={NEW_CHECK} hint={hasJudge ? undefined : noJudge} {...props}>
      {(check, bind) => (
        <>
          <Select label="Check" options={options} {...bind("kind")} />
          <TextField
            label={KINDS[check.kind]?.asks ?? "Value"}
            placeholder={KINDS[check.kind]?.example}
            required
            {...bind("value")}
          />
        </>
      )}
    </ListField>
  );
}
