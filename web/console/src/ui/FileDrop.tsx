import { FileUp } from "lucide-react";

interface FileDropProps {
  label: string;
  multiple?: boolean;
  onFiles: (files: File[]) => void;
  children: string;
}

/** The input covers the whole area unseen, so that clicks, keys and drops are all the browser's own. */
export function FileDrop({ label, multiple, onFiles, children }: FileDropProps) {
  return (
    <div className="file-drop">
      <FileUp />
      <strong>{label}</strong>
      <p className="hint">{children}</p>
      <input
        type="file"
        aria-label={label}
        multiple={multiple}
        onChange={({ target }) => {
          onFiles([...(target.files ?? [])]);
          target.value = "";
        }}
      />
    </div>
  );
}
