import { ScrollText } from "lucide-react";

import { Markdown } from "@/markdown/Markdown";

import { Fold } from "./Fold";

export function SummaryMark({ text }: { text: string }) {
  return (
    <div className="message">
      <Fold icon={<ScrollText />} title="The agent sees a summary in place of everything above">
        <Markdown text={text} />
      </Fold>
    </div>
  );
}
