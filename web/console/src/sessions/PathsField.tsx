import { useCapabilities } from "@/agents/useCapabilities";
import { TextArea } from "@/ui/fields";

export function PathsField(props: { value: string; onChange: (value: string) => void }) {
  const roots = useCapabilities().capabilities?.fileRoots;
  const hint = roots?.length
    ? `The directories that agents may read and write, one a line, under ${roots.join(" or ")}.`
    : "To let agents use files, first list directories as roots under [files] in gql-server.toml.";
  return <TextArea label="Accessible paths" className="mono" hint={roots && hint} spellCheck={false} {...props} />;
}
