import { Download, Search, Upload } from "lucide-react";
import { type KeyboardEvent as ReactKeyboardEvent, useEffect, useRef } from "react";
import { useDebounce } from "use-debounce";

import type { SessionStatus } from "@/api/generated";
import { useIsAdmin, useIsStaff } from "@/shell/viewer";
import { IconButton } from "@/ui/Button";
import { openDialog } from "@/ui/Dialogs";
import { useKept } from "@/ui/kept";
import { NewLink } from "@/ui/Page";
import { lookOf } from "@/ui/status";

import { ExportDialog } from "./ExportDialog";
import { ImportDialog } from "./ImportDialog";
import { SEARCH_KEY } from "./labels";
import { type Current, SessionList } from "./SessionList";

const STATUSES: SessionStatus[] = ["RUNNING", "INTERRUPTED", "FAILED", "COMPLETED", "STOPPED", "IDLE"];

/** The arrow keys lead from the search box through the rows, and back. */
function moveByArrow({ key, target, currentTarget, nativeEvent }: ReactKeyboardEvent<HTMLElement>) {
  const stops = [...currentTarget.querySelectorAll<HTMLElement>("[type=search], .session-row")];
  const index = stops.findIndex((stop) => stop === target);
  if (index < 0 || nativeEvent.isComposing || (key !== "ArrowDown" && key !== "ArrowUp")) return;
  nativeEvent.preventDefault();
  stops[index + (key === "ArrowDown" ? 1 : -1)]?.focus();
}

export function SessionsPane(current: Current) {
  const isAdmin = useIsAdmin();
  const isStaff = useIsStaff();
  const [typed = "", setTyped] = useKept<string>(SEARCH_KEY);
  const [search] = useDebounce(typed.trim(), 200);
  const [status, setStatus] = useKept<SessionStatus>("sessions shown");
  const searchBox = useRef<HTMLInputElement>(null);

  useEffect(() => {
    function focusSearch(event: KeyboardEvent) {
      if (event.key !== "k" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      searchBox.current?.select();
    }
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);

  return (
    <section className="sessions-pane" aria-label="Sessions" onKeyDown={moveByArrow}>
      <header>
        <h2>Sessions</h2>
        {isAdmin && (
          <IconButton
            icon={Upload}
            label="Import sessions"
            onClick={() => openDialog((close) => <ImportDialog onClose={close} />)}
          />
        )}
        {!isStaff && (
          <IconButton
            icon={Download}
            label="Export all sessions"
            onClick={() => openDialog((close) => <ExportDialog onClose={close} />)}
          />
        )}
        {!isStaff && <NewLink href="/sessions/new">New</NewLink>}
      </header>
      <search className="session-filters">
        <div className="search-box">
          <Search />
          <input
            ref={searchBox}
            type="search"
            aria-label="Search sessions"
            aria-keyshortcuts="Control+K Meta+K"
            placeholder="Search"
            value={typed}
            onChange={(event) => setTyped(event.target.value)}
          />
        </div>
        <select
          aria-label="Status"
          value={status ?? ""}
          onChange={(event) => setStatus(STATUSES.find((option) => option === event.target.value))}
        >
          <option value="">Any status</option>
          {STATUSES.map((option) => (
            <option key={option} value={option}>
              {lookOf(option).label}
            </option>
          ))}
        </select>
      </search>
      <SessionList search={search || undefined} status={status} {...current} />
    </section>
  );
}
