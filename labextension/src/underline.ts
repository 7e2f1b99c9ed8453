/** Underlines findings in a cell's editor, for as long as the cell has the text that was checked. */

import { Extension, Range, Text } from '@codemirror/state';
import { Decoration, EditorView, hoverTooltip, ViewPlugin } from '@codemirror/view';
import { Signal } from '@lumino/signaling';

import { sameText, slicePoints } from './edits';
import { Reports } from './notebook';
import { Finding, Location, sourceOf } from './report';

interface Mark {
  text: string;
  location: Location;
  /** Null for the line that the user was sent to. */
  finding: Finding | null;
}

export class Underlines {
  private marks = new WeakMap<object, Mark[]>();
  private changed = new Signal<this, object>(this);

  follow(reports: Reports): void {
    reports.changed.connect(() => {
      const wanted = new Map<object, Mark[]>(reports.cells.map(cell => [cell, []]));
      for (const entry of reports.entries) {
        for (const finding of entry.report.findings) {
          const { location } = finding;
          const source = sourceOf(entry.report, location.cell);
          const cell = source && reports.cellOf(entry, source);
          if (cell) {
            wanted.get(cell)?.push({ text: source.text, location, finding });
          }
        }
      }
      const spotted = reports.cellWithId(reports.spot?.cellId);
      if (reports.spot && spotted) {
        wanted.get(spotted)?.push({ ...reports.spot, finding: null });
      }
      wanted.forEach((marks, cell) => {
        const old = this.marks.get(cell) ?? [];
        if (old.length !== marks.length || old.some((m, n) => m.location !== marks[n].location)) {
          this.marks.set(cell, marks);
          this.changed.emit(cell);
        }
      });
    });
  }

  /** For the editor of this model. */
  extension(model: object): Extension {
    const placed = (doc: Text) =>
      (this.marks.get(model) ?? [])
        .filter(({ location }) => location.line >= 1 && location.line <= doc.lines)
        .filter(mark => sameText(mark.text, doc.toString()))
        .map(({ finding, location }) => {
          const line = doc.line(location.line);
          const offset = (column: number) => line.from + slicePoints(line.text, 0, column).length;
          return { finding, line, from: offset(location.column), to: offset(location.end_column) };
        });
    const decorations = EditorView.decorations.of(view => {
      const ranges = placed(view.state.doc).flatMap<Range<Decoration>>((mark, n, all) => {
        if (!mark.finding) {
          return Decoration.line({ class: 'tfcheck-spot' }).range(mark.line.from);
        }
        const look = Decoration.mark({
          class: `tfcheck-underline tfcheck-${mark.finding.severity}`,
        });
        // A report's errors come first, so the gravest of the findings on one span draws it.
        const isFirst = n === all.findIndex(each => each.from === mark.from && each.to === mark.to);
        return isFirst && mark.from < mark.to ? look.range(mark.from, mark.to) : [];
      });
      return Decoration.set(ranges, true);
    });
    const hover = hoverTooltip((view, position) => {
      const here = placed(view.state.doc).filter(
        mark => mark.finding && mark.from <= position && position <= mark.to,
      );
      const create = () => ({ dom: tooltip(here.map(mark => mark.finding!)) });
      return here.length ? { pos: here[0].from, end: here[0].to, create } : null;
    });
    return [redrawOn(this.changed, model), decorations, hover];
  }
}

/** Has a model's editor draw its decorations again whenever the signal names that model. */
export function redrawOn<T>(changed: Signal<T, object>, model: object): Extension {
  return ViewPlugin.define(view => {
    const slot = (_: unknown, cell: object) => cell === model && view.dispatch({});
    changed.connect(slot);
    return { destroy: () => changed.disconnect(slot) };
  });
}

function tooltip(findings: Finding[]): HTMLElement {
  const add = (parent: HTMLElement, tag: string, text = '') =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
  const box = Object.assign(document.createElement('div'), { className: 'tfcheck tfcheck-hover' });
  box.setAttribute('role', 'tooltip');
  for (const finding of findings) {
    const row = add(box, 'div');
    row.className = `tfcheck-${finding.severity}`;
    finding.message.split('`').forEach((piece, n) => add(row, n % 2 ? 'code' : 'span', piece));
    add(row, 'div', `${finding.severity}[${finding.rule}]`).className = 'tfcheck-quiet';
  }
  return box;
}
