/** The text that a fix makes, and its diff. Both come from the edits, so they cannot disagree. */

import { editedBy, Fix, Report, Source } from './report';

/** Hosts add and strip trailing white space. */
export function sameText(a: string, b: string): boolean {
  return a.trimEnd() === b.trimEnd();
}

/** Python counts code points, and JavaScript UTF-16 units. */
export function slicePoints(text: string, start: number, end?: number): string {
  return Array.from(text).slice(start, end).join('');
}

/** The whole new text of each edited cell or file. */
export function fixedSources(report: Report, fixes: Fix[]): Map<Source, string> {
  const all = fixes.flatMap(fix => fix.edits);
  const edits = [...new Map(all.map(edit => [JSON.stringify(edit), edit])).values()];
  edits.sort((a, b) => a.start - b.start || a.end - b.end || a.order - b.order);
  const fixed = new Map<Source, string>();
  for (const source of report.sources) {
    const own = edits.filter(each => editedBy(report, each) === source);
    let text = '';
    let position = 0;
    for (const edit of own) {
      text += slicePoints(source.text, position, edit.start) + edit.text;
      position = edit.end;
    }
    if (own.length) {
      fixed.set(source, text + slicePoints(source.text, position));
    }
  }
  return fixed;
}

/** The lines that matter when a cell is split, which drops blank ones at the cut. */
export function codeLines(text: string): string[] {
  return text.split('\n').flatMap(line => (line.trim() ? [line.trimEnd()] : []));
}

/** Deals the new text of a cell out to the `parts` that it has been split into. */
export function distribute(before: string, after: string, parts: string[]): string[] {
  const owners = parts.flatMap((part, n) => codeLines(part).map(() => n));
  const dealt = parts.map((): string[] => []);
  const changed = new Set<number>();
  let at = 0;
  let follows = false;
  for (const { kind, text } of align(before.trimEnd().split('\n'), after.trimEnd().split('\n'))) {
    // A new line goes with what it replaces or is indented under, or else with what comes next.
    const goesBack: boolean = kind === 'added' && (follows || /^\s/.test(text));
    const owner = owners[Math.max(0, Math.min(at - Number(goesBack), owners.length - 1))];
    if (kind !== 'removed') {
      dealt[owner].push(text);
    }
    if (kind !== 'same') {
      changed.add(owner);
    }
    at += Number(kind !== 'added' && text.trim() !== '');
    follows = kind === 'removed' || goesBack;
  }
  return parts.map((part, n) => (changed.has(n) ? dealt[n].join('\n').replace(/^\n+/, '') : part));
}

export interface DiffLine {
  kind: 'same' | 'added' | 'removed' | 'gap';
  text: string;
}

/** The indentation that a changed line shares with the changed lines next to it. */
export function sharedIndent(lines: DiffLine[], at: number): number {
  let least = Infinity;
  for (const step of [-1, 1]) {
    for (let n = at; ['added', 'removed'].includes(lines[n]?.kind); n += step) {
      const indent = lines[n].text.search(/\S/);
      least = indent < 0 ? least : Math.min(least, indent);
    }
  }
  return least === Infinity ? 0 : least;
}

const MAX_TABLE = 4_000_000;

/** The changed lines, with one line around each change. */
export function diff(before: string, after: string): DiffLine[] {
  const lines = align(before.trimEnd().split('\n'), after.trimEnd().split('\n'));
  const changed = (n: number) => (lines[n]?.kind ?? 'same') !== 'same';
  const shown: DiffLine[] = [];
  let last = -1;
  lines.forEach((line, n) => {
    if (changed(n - 1) || changed(n) || changed(n + 1)) {
      if (shown.length && last < n - 1) {
        shown.push({ kind: 'gap', text: '⋯' });
      }
      shown.push(line);
      last = n;
    }
  });
  return shown;
}

/** By longest common subsequence. A cell too long for its table is matched greedily. */
function align(a: string[], b: string[]): DiffLine[] {
  const width = b.length + 1;
  const fits = a.length * width <= MAX_TABLE;
  const common = new Uint32Array(fits ? (a.length + 1) * width : 0);
  const at = (i: number, j: number) => common[i * width + j] ?? 0;
  for (let i = fits ? a.length - 1 : -1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i * width + j] =
        a[i] === b[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
    }
  }
  const lines: DiffLine[] = [];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (a[i] === b[j]) {
      lines.push({ kind: 'same', text: a[i++] });
      j++;
    } else if (j === b.length || (i < a.length && at(i + 1, j) >= at(i, j + 1))) {
      lines.push({ kind: 'removed', text: a[i++] });
    } else {
      lines.push({ kind: 'added', text: b[j++] });
    }
  }
  return lines;
}
