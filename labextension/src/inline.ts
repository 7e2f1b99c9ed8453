/** Sets a call's values at the ends of their lines, for as long as the cell has the text that ran. */

import { Extension } from '@codemirror/state';
import { Decoration, EditorView, WidgetType } from '@codemirror/view';
import { Signal } from '@lumino/signaling';

import { sameText } from './edits';
import { ValueRow } from './report';
import { redrawOn } from './underline';
import { label, Values } from './values';

const MAX_ON_A_LINE = 2;

interface Placed {
  values: Values;
  text: string;
  rows: ValueRow[];
}

class LineEnd extends WidgetType {
  constructor(
    private values: Values,
    private rows: ValueRow[],
  ) {
    super();
  }

  eq(other: LineEnd): boolean {
    return this.rows.length === other.rows.length && this.rows.every((r, n) => r === other.rows[n]);
  }

  toDOM(): HTMLElement {
    const rows = [...this.rows].sort((a, b) => Number(b.is_bad) - Number(a.is_bad));
    const told = rows.slice(0, MAX_ON_A_LINE).map(label);
    const more = rows.length - told.length;
    const span = document.createElement('span');
    span.className = `tfcheck-inline ${rows[0].is_bad ? 'tfcheck-inline-bad' : ''}`;
    span.textContent = [...told, ...(more ? [`${more} more`] : [])].join('; ');
    span.title = [span.textContent, rows[0].caveat && `It ${rows[0].caveat}.`].join('\n').trim();
    span.onclick = () => {
      this.values.wanted.emit();
      void this.values.select(rows[0]);
    };
    return span;
  }
}

export class InlineValues {
  private placed = new WeakMap<object, Placed>();
  private changed = new Signal<this, object>(this);

  follow(values: Values): void {
    const { reports } = values;
    values.changed.connect(() => {
      const had = reports.cells.filter(cell => this.placed.delete(cell));
      for (const { cell: number, cell_id, text } of values.shown?.sources ?? []) {
        const cell = reports.cellHolding(cell_id, text);
        if (cell) {
          const rows = values.rows.filter(row => row.location.cell === number);
          this.placed.set(cell, { values, text, rows });
          had.push(cell);
        }
      }
      had.forEach(cell => this.changed.emit(cell));
    });
  }

  /** For the editor of this model. */
  extension(model: object): Extension {
    const decorations = EditorView.decorations.of(({ state: { doc } }) => {
      const found = this.placed.get(model);
      if (!found || !sameText(found.text, doc.toString())) {
        return Decoration.none;
      }
      const lines = new Set(found.rows.map(row => row.location.line));
      const ends = [...lines]
        .filter(line => line >= 1 && line <= doc.lines)
        .map(line => {
          const rows = found.rows.filter(row => row.location.line === line);
          const widget = new LineEnd(found.values, rows);
          return Decoration.widget({ widget, side: 1 }).range(doc.line(line).to);
        });
      return Decoration.set(ends, true);
    });
    return [redrawOn(this.changed, model), decorations];
  }
}
