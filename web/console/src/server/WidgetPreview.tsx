import { useEffect, useRef, useState } from "react";

import { Notice } from "@/ui/Notice";

let loading: Promise<void> | undefined;

/** Adds the script as a site would, once. */
function loadWidget() {
  return (loading ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "widget.js" });
    script.onload = () => resolve();
    script.onerror = reject;
    document.head.append(script);
  }));
}

/** The real widget, as a panel. It signs in with `apiKey`, where the server asks for one. */
export function WidgetPreview({ handle, apiKey }: { handle: string; apiKey: string | undefined }) {
  const place = useRef<HTMLDivElement>(null);
  const [failed, setFailed] = useState(false);
  useEffect(() => {
    const chat = Object.assign(document.createElement("gql-chat"), apiKey && { token: () => apiKey });
    chat.setAttribute("agent", handle);
    chat.setAttribute("mode", "inline");
    place.current?.append(chat);
    loadWidget().catch(() => setFailed(true));
    return () => chat.remove();
  }, [handle, apiKey]);
  if (failed) return <Notice tone="danger">The widget’s script could not be loaded. Reload to try again.</Notice>;
  return <div ref={place} className="widget-preview" role="group" aria-label="The widget" />;
}
