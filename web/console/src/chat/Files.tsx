import { skipToken, useQuery } from "@apollo/client/react";
import type { Message, Part } from "gql-server-client";
import { Download, FileText, X } from "lucide-react";
import { type ReactNode, useCallback, useState } from "react";

import { chatClient } from "@/api/chatClient";
import { FileUrlDocument } from "@/api/generated";
import { IconButton } from "@/ui/Button";
import { Dialog } from "@/ui/Dialog";
import { openDialog } from "@/ui/Dialogs";
import { bytes } from "@/ui/format";
import { Pending } from "@/ui/states";

type StoredFile = Extract<Part, { __typename: "FilePart" }>["file"];

/** The kinds that the server serves as images. */
const isImage = (mediaType: string) => /^image\/(png|jpeg|gif|webp)$/.test(mediaType);

export function DraftFiles({ files, onChange }: { files: File[]; onChange: (files: File[]) => void }) {
  if (files.length === 0) return null;
  return (
    <ul className="files" aria-label="Attached files">
      {files.map((file, index) => (
        <li key={index} className="file">
          <Label name={file.name} size={file.size} picture={isImage(file.type) && <LocalImage file={file} />} />
          <IconButton icon={X} label={`Remove ${file.name}`} onClick={() => onChange(files.toSpliced(index, 1))} />
        </li>
      ))}
    </ul>
  );
}

export function MessageFiles({ message }: { message: Message }) {
  const files = message.parts.flatMap((part) => (part.__typename === "FilePart" ? [part.file] : []));
  if (files.length === 0) return null;
  return (
    <div className="files">
      {files.map((file, index) => (
        <FileButton key={index} file={file} />
      ))}
    </div>
  );
}

export function FileButton({ file }: { file: StoredFile }) {
  const [hasExpired, setHasExpired] = useState(false);
  const { url = chatClient.fileUrl(file) } = useFreshUrl(file, { skip: !hasExpired });
  const picture = isImage(file.mediaType) && <img src={url} alt="" onError={() => setHasExpired(true)} />;
  const open = () =>
    openDialog((close) => (
      <Dialog title={file.name} onClose={close}>
        <Preview file={file} />
      </Dialog>
    ));
  return (
    <button type="button" className="file" onClick={open}>
      <Label name={file.name} size={file.size} picture={picture} />
    </button>
  );
}

function Preview({ file }: { file: StoredFile }) {
  const { url, error } = useFreshUrl(file);
  if (!url) return <Pending error={error} />;
  return (
    <div className="file-preview">
      {isImage(file.mediaType) && <img src={url} alt={file.name} />}
      <p className="hint">
        {file.mediaType} · {bytes(file.size)}
      </p>
      <a className="button" href={url} download={file.name}>
        <Download /> Download
      </a>
    </div>
  );
}

/** The URL that came with the message expires while a session stays open. */
function useFreshUrl({ id }: StoredFile, { skip = false } = {}) {
  const { data, error } = useQuery(FileUrlDocument, skip ? skipToken : { variables: { id }, fetchPolicy: "no-cache" });
  if (data?.node?.__typename === "File") return { url: chatClient.fileUrl(data.node) };
  return { error: error ?? (data && "This file has been deleted.") };
}

function Label({ name, size, picture }: { name: string; size: number; picture: ReactNode }) {
  return (
    <>
      <span className="file-picture">{picture || <FileText />}</span>
      <span className="file-name">
        <span className="truncate">{name}</span>
        <span className="hint">{bytes(size)}</span>
      </span>
    </>
  );
}

function LocalImage({ file }: { file: File }) {
  const show = useCallback(
    (image: HTMLImageElement) => {
      const url = URL.createObjectURL(file);
      image.src = url;
      return () => URL.revokeObjectURL(url);
    },
    [file],
  );
  return <img ref={show} alt="" />;
}
