const graphemes = new Intl.Segmenter();
const HUES = [275, 235, 195, 155, 75, 40, 350, 315];

/** An emoji or an initial. An avatar that is a URL is not loaded: the console contacts no other host. */
export function Avatar({ name, avatar }: { name: string; avatar?: string | null }) {
  const source = avatar && /^\p{Extended_Pictographic}/u.test(avatar) ? avatar : name.toUpperCase();
  const sum = Array.from(name).reduce((total, character) => total + character.charCodeAt(0), 0);
  return (
    <span className="avatar" aria-hidden style={{ "--hue": HUES[sum % HUES.length] } as React.CSSProperties}>
      {graphemes.segment(source).containing(0)?.segment}
    </span>
  );
}
