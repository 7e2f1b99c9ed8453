/** The values of one call that a notebook is showing, and what the user has picked among them. */

import { Signal } from '@lumino/signaling';

import { ask, hasEnded, Portrait } from './kernel';
import type { Reports } from './notebook';
import { CallValues, readValues, REPORT_MIME, ValueRow, VALUES_MIME } from './report';

export class Values {
  readonly changed = new Signal<this, void>(this);
  /** Fires when the user has asked to see them. */
  readonly wanted = new Signal<this, void>(this);
  shown: CallValues | null = null;
  /** Null shows each line's first bad iteration, or else its last. */
  iteration: number | null = null;
  selected: ValueRow | null = null;
  portrait: Portrait | null = null;
  problem: string | null = null;
  busy = false;

  constructor(readonly reports: Reports) {
    reports.session.iopubMessage.connect((_, message) => {
      const { data } = message.content as { data?: Record<string, unknown> };
      if (message.header.msg_type !== 'display_data' || !data) {
        return;
      }
      if (VALUES_MIME in data || REPORT_MIME in data) {
        this.show(readValues(data[VALUES_MIME]));
      }
    }, reports);
    reports.session.statusChanged.connect((_, status) => {
      if (hasEnded(status)) {
        this.show(null);
      }
    }, reports);
  }

  /** The rows of the chosen iteration, and those of the lines that ran only once. */
  get rows(): ValueRow[] {
    return (this.shown?.rows ?? []).filter(row =>
      this.iteration === null ? row.is_usual : [0, this.iteration].includes(row.iteration),
    );
  }

  get iterations(): number[] {
    const numbers = new Set(this.shown?.rows.map(row => row.iteration).filter(Boolean));
    return [...numbers].sort((a, b) => a - b);
  }

  show(shown: CallValues | null): void {
    Object.assign(this, { shown, iteration: null, selected: null, portrait: null, problem: null });
    this.changed.emit();
  }

  /** Rejects with an error whose message is meant for the user. */
  async fetch(run: string, name: string | null = null, call: number | null = null): Promise<void> {
    this.show(readValues(await ask(this.reports.session, 'values', { run, function: name, call })));
  }

  chooseCall(name: string, call: number | null): Promise<void> {
    return this.work(run => this.fetch(run, name, call));
  }

  chooseIteration(iteration: number | null): void {
    const old = this.selected;
    this.iteration = iteration;
    const same = this.rows.find(
      row => row.name === old?.name && row.location.line === old.location.line,
    );
    void this.select(same ?? null);
  }

  /** `index` picks a slice, along the axes that are not drawn. */
  async select(row: ValueRow | null, index: number[] = []): Promise<void> {
    this.portrait = row === this.selected ? this.portrait : null;
    this.selected = row;
    this.problem = null;
    this.changed.emit();
    const { shown } = this;
    if (row && shown) {
      await this.work(async run => {
        const which = { function: shown.function, call: shown.call, row: shown.rows.indexOf(row) };
        const portrait = await ask(this.reports.session, 'tensor', { run, ...which, index });
        this.portrait = row === this.selected ? portrait : this.portrait;
      });
    }
  }

  private async work(task: (run: string) => Promise<void>): Promise<void> {
    this.busy = true;
    this.changed.emit();
    try {
      await task(this.shown?.run ?? '');
    } catch (error) {
      this.problem = (error as Error).message;
    }
    this.busy = false;
    this.changed.emit();
  }
}

export function label(row: ValueRow): string {
  return `${row.name === 'return' ? '' : `${row.name}: `}${row.type} ${row.figures}`.trim();
}
