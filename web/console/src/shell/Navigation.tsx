import {
  Activity,
  BookOpen,
  Bot,
  Braces,
  CalendarClock,
  ChartColumn,
  Inbox,
  LogOut,
  MessagesSquare,
  Users,
  Wrench,
} from "lucide-react";
import { useEffect, useRef } from "react";
import { Link, useLocation } from "wouter";

import { credential, signOut } from "@/api/credential";
import type { ViewerQuery } from "@/api/generated";
import { IconButton } from "@/ui/Button";

import logo from "./logo.svg";
import { ThemeButton } from "./ThemeButton";

const SECTIONS = [
  { href: "/", label: "Sessions", icon: MessagesSquare, adminOnly: false },
  { href: "/inbox", label: "Inbox", icon: Inbox, adminOnly: true, forStaff: true },
  { href: "/agents", label: "Agents", icon: Bot, adminOnly: true },
  { href: "/teams", label: "Teams", icon: Users, adminOnly: true },
  { href: "/knowledge", label: "Knowledge", icon: BookOpen, adminOnly: true },
  { href: "/runs", label: "Runs", icon: Activity, adminOnly: false },
  { href: "/usage", label: "Usage", icon: ChartColumn, adminOnly: true },
  { href: "/schedules", label: "Schedules", icon: CalendarClock, adminOnly: true },
  { href: "/setup", label: "Setup", icon: Wrench, adminOnly: true },
];

export function Navigation({ viewer }: { viewer: ViewerQuery["viewer"] }) {
  const [path] = useLocation();
  const sections = SECTIONS.filter(
    (section) => viewer.role === "ADMIN" || !section.adminOnly || (viewer.role === "STAFF" && section.forStaff),
  );
  const current = sections.findLast((section) => path.startsWith(section.href));
  const name = viewer.subject || "Admin";
  // On a phone the bar scrolls, and not every section fits.
  const bar = useRef<HTMLElement>(null);
  useEffect(() => {
    bar.current?.querySelector("[aria-current=page]")?.scrollIntoView({ block: "nearest", inline: "center" });
  }, [current]);
  return (
    <nav ref={bar} className="navigation" aria-label="Sections">
      <img src={logo} alt="gql-server" title={`gql-server · tenant ${viewer.tenant}`} width={32} height={32} />
      {sections.map((section) => (
        <Link key={section.href} href={section.href} className="section" aria-current={section === current && "page"}>
          <section.icon />
          {section.label}
        </Link>
      ))}
      <div className="navigation-tools">
        {credential && (
          <p className="viewer truncate" title={`Signed in as ${name}, in tenant ${viewer.tenant}`}>
            {name}
          </p>
        )}
        {viewer.role !== "STAFF" && (
          <a className="button icon-only" data-variant="plain" href="graphql" title="GraphiQL" aria-label="GraphiQL">
            <Braces />
          </a>
        )}
        <ThemeButton />
        {credential && <IconButton icon={LogOut} label="Sign out" onClick={signOut} />}
      </div>
    </nav>
  );
}
