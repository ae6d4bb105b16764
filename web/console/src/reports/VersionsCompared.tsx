import "./reports.css";

import { Link } from "wouter";

import { VersionCountsDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Pending } from "@/ui/states";

import { figure, MEASURE_NAMES, REPORT_MEASURES } from "./measures";
import { sessionsHref } from "./selection";

interface VersionsComparedProps {
  agentId: string;
  versions: [older: number, newer: number];
  from: string;
  to: string | null;
}

export function VersionsCompared({ agentId, versions, from, to }: VersionsComparedProps) {
  const { data, error } = useLive(VersionCountsDocument, { agentId, old: versions[0], new: versions[1], from, to });
  if (!data) return <Pending error={error} />;
  return (
    <table className="versions-compared">
      <caption className="hint">It counts whole UTC days, from the one on which the rollout began.</caption>
      <thead>
        <tr>
          <td />
          {versions.map((version) => (
            <th key={version} scope="col">
              <Link href={sessionsHref({ id: agentId, days: 90, version })}>Version {version}</Link>
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {MEASURE_NAMES.map((name) => (
          <tr key={name}>
            <th scope="row">{name}</th>
            {[data.old, data.new].map((counts) => (
              <td key={counts.version}>
                <strong>{figure(name, counts)}</strong>{" "}
                <span className="hint">{REPORT_MEASURES[name].basis(counts)}</span>
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
