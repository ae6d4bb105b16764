import { TextArea, TextField } from "@/ui/fields";

interface Bound {
  value: string;
  onChange: (value: string) => void;
}

/** Reads an audience as it was typed. Each group has a line, because a name may hold commas and spaces. */
export function toAudience({ groups, owner }: { groups: string; owner: string }) {
  const names = groups.split("\n").map((name) => name.trim());
  return { groups: names.filter(Boolean), owner: owner.trim() || null };
}

export function AudienceFields({ prefix, groups, owner }: { prefix: string; groups: Bound; owner: Bound }) {
  return (
    <div className="field-row">
      <TextArea label={`${prefix} groups`} hint="One on each line." rows={2} {...groups} />
      <TextField label={`${prefix} owner`} hint="A user’s name." {...owner} />
    </div>
  );
}
