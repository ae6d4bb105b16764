const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const full = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

const isToday = (date: Date) => date.toDateString() === new Date().toDateString();

export function Time({ value, exact = false }: { value: string; exact?: boolean }) {
  const date = new Date(value);
  const format = exact ? full : isToday(date) ? clock : day;
  return (
    <time dateTime={value} title={full.format(date)}>
      {format.format(date)}
    </time>
  );
}
