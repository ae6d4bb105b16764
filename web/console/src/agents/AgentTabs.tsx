import { Tabs } from "@/ui/Tabs";

export function AgentTabs({ id }: { id: string }) {
  const base = `/agents/${id}`;
  return (
    <Tabs label="Agent" tabs={{ [base]: "Settings", [`${base}/improve`]: "Improve", [`${base}/report`]: "Report" }} />
  );
}
