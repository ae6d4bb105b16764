import { EffectsDocument } from "@/api/generated";
import { errorMessage } from "@/api/errors";
import { useLive } from "@/api/live";
import { StatusBadge } from "@/ui/StatusBadge";
import { Time } from "@/ui/Time";

/** The calls that have acted in a session, on any branch, the latest first. */
export function Effects({ sessionId }: { sessionId: string }) {
  const { data, error } = useLive(EffectsDocument, { id: sessionId });
  const effects = data?.session?.effects;
  if (!effects) return <p className="hint">{error ? errorMessage(error) : "Looking for calls that have acted…"}</p>;
  if (effects.length === 0) return <p className="hint">No call has acted in this session.</p>;
  return (
    <div className="effects">
      <h3>Already done in this session</h3>
      <ul aria-label="Already done in this session" tabIndex={0}>
        {effects.toReversed().map(({ id, name, arguments: given, status, finishedAt }) => (
          <li key={id}>
            <code>
              <strong>{name}</strong> {given != null && JSON.stringify(given)}
            </code>
            {finishedAt && <Time value={finishedAt} />}
            <StatusBadge status={status} />
          </li>
        ))}
      </ul>
    </div>
  );
}
