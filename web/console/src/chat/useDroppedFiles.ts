import { useEffect, useEffectEvent, useState } from "react";

/** Takes files that are dropped anywhere on the page, unless a dialog is open. Returns whether some are over it. */
export function useDroppedFiles(onFiles: (files: Iterable<File>) => void) {
  const [isOver, setIsOver] = useState(false);
  const take = useEffectEvent(onFiles);
  useEffect(() => {
    const listening = new AbortController();
    function on(type: "dragover" | "dragleave" | "drop") {
      const handle = (event: DragEvent) => {
        if (!event.dataTransfer?.types.includes("Files") || document.querySelector("dialog[open]")) return;
        event.preventDefault();
        setIsOver(type === "dragover");
        if (type === "drop") take(event.dataTransfer.files);
      };
      addEventListener(type, handle, { signal: listening.signal });
    }
    on("dragover");
    on("dragleave");
    on("drop");
    return () => listening.abort();
  }, []);
  return isOver;
}
