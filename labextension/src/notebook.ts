/** The reports in one notebook, and how each stands to the cells and the kernel as they are now. */

import { ISessionContext } from '@jupyterlab/apputils';
import { ICellModel, ICodeCellModel, isCodeCellModel } from '@jupyterlab/cells';
import { IOutput } from '@jupyterlab/nbformat';
import { NotebookPanel } from '@jupyterlab/notebook';
import { IRenderMime } from '@jupyterlab/rendermime';
import { Signal } from '@lumino/signaling';

import { codeLines, sameText } from './edits';
import { ask, hasEnded, Standing } from './kernel';
import {
  Finding,
  Location,
  Picture,
  read,
  Reading,
  Report,
  REPORT_MIME,
  Source,
  sourceOf,
} from './report';
import { Values } from './values';

/** A report in the outputs of a cell. */
export interface Entry {
  cell: ICodeCellModel;
  report: Report;
  pictures: Picture[];
}

export interface Selection {
  entry: Entry;
  finding: number | null;
  /** False where the finding is only the report's first. */
  byUser: boolean;
}

/** What the last action did, or why it did nothing. */
export interface Notice {
  cellId: string;
  kind: 'working' | 'done' | 'refused' | 'question';
  lines: string[];
  /** The cells were rewritten but not run. */
  needsRun?: boolean;
  /** The answers to a question. */
  choices?: { label: string; choose(): unknown }[];
}

export interface Applied {
  cellId: string;
  /** Null if no kernel took part. */
  run: string | null;
  titles: string[];
  changes: { cellId: string; before: string; after: string }[];
  /** What the cell showed before it ran again, and the number of that run once it has ended. */
  shown?: { outputs: IOutput[]; executionCount: number | null; replacedBy: number | null };
  /** The fixed cell is queued or running. */
  isPending?: boolean;
}

/** A line that the user was sent to. */
export interface Spot {
  cellId: string;
  text: string;
  location: Location;
}

const SETTLE_MS = 40;
const NOTHING_KNOWN: Standing = { runs: [], fixed: [], undone: [], applied: null };
const readings = new WeakMap<IRenderMime.IMimeModel, Reading | null>();

/** Null for any other output. An output copies its data on each access, so this is cached. */
export function readingOf(output: IRenderMime.IMimeModel): Reading | null {
  if (!readings.has(output)) {
    const data = output.data;
    readings.set(output, REPORT_MIME in data ? read(data) : null);
  }
  return readings.get(output) ?? null;
}

export class Reports {
  readonly changed = new Signal<this, void>(this);
  /** The newest report of each cell, in the notebook's order. */
  entries: Entry[] = [];
  unreadable: { cell: ICodeCellModel; problem: string }[] = [];
  notice: Notice | null = null;
  applied: Applied | null = null;
  spot: Spot | null = null;
  readonly values: Values;
  /** Counts selections, so that choosing the same finding again shows it again. */
  selections = 0;

  private chosen: { cellId: string; report: Report; finding: number | null } | null = null;
  private live = new Map<string, boolean>();
  private links = new Map<string, string>();
  private standing = NOTHING_KNOWN;
  private hasRunSinceAsking = false;
  private timer = 0;
  private movingActiveCell = false;

  constructor(readonly panel: NotebookPanel) {
    this.values = new Values(this);
    panel.context.model.contentChanged.connect(this.scanSoon, this);
    panel.context.model.cells.changed.connect(this.scanSoon, this);
    panel.content.activeCellChanged.connect(this.followActiveCell, this);
    this.session.iopubMessage.connect((_, message) => {
      // Any cell may apply or undo a fix. A silent request sends no such message.
      this.hasRunSinceAsking ||= message.header.msg_type === 'execute_input';
    }, this);
    this.session.statusChanged.connect(this.followKernel, this);
    this.session.kernelChanged.connect(() => {
      this.live.clear();
      this.scanSoon();
    }, this);
    void Promise.all([panel.context.ready, this.session.ready]).then(() => this.scanSoon());
    panel.disposed.connect(() => Signal.clearData(this));
  }

  get session(): ISessionContext {
    return this.panel.sessionContext;
  }

  get cells(): ICellModel[] {
    return Array.from(this.panel.model?.cells ?? []);
  }

  get busy(): boolean {
    return this.notice?.kind === 'working';
  }

  get selection(): Selection | null {
    const entry = this.entryOf(this.chosen?.cellId) ?? this.entries[0];
    if (!entry) {
      return null;
    }
    const first = this.findingsOf(entry).length ? 0 : null;
    const kept = this.chosen?.report === entry.report ? this.chosen.finding : null;
    return { entry, finding: kept ?? first, byUser: kept !== null };
  }

  select(entry: Entry, finding: number | null): void {
    this.chosen = { cellId: entry.cell.id, report: entry.report, finding };
    this.selections++;
    this.changed.emit();
  }

  update(change: Partial<Pick<Reports, 'notice' | 'applied' | 'spot'>>): void {
    Object.assign(this, change);
    this.changed.emit();
  }

  /** Call when an action has changed the kernel without running a cell. */
  refresh(): void {
    this.hasRunSinceAsking = true;
    this.scanSoon();
  }

  /** Make a cell the active one, without selecting its report. */
  activate(cell: ICellModel): void {
    this.movingActiveCell = true;
    this.panel.content.activeCellIndex = this.cells.indexOf(cell);
    this.panel.content.deselectAll();
    this.movingActiveCell = false;
  }

  /** Moving a cell makes a new model with the same id. */
  cellWithId(id: string | null | undefined): ICodeCellModel | undefined {
    return this.cells.filter(isCodeCellModel).find(cell => cell.id === id);
  }

  /** The cell that holds this text: the one with this id, or else the only such cell. */
  cellHolding(id: string | null, text: string): ICodeCellModel | null {
    const named = this.cellWithId(id);
    const cells = named ? [named] : this.cells.filter(isCodeCellModel);
    const alike = cells.filter(cell => sameText(cell.sharedModel.getSource(), text));
    return alike.length === 1 ? alike[0] : null;
  }

  /** What has happened to the code since a report, so that it no longer says how things are. */
  overtaken(report: Report): 'fix applied' | 'fix undone' | null {
    const run = report.panel.run ?? '';
    if (this.standing.undone.includes(run)) {
      return 'fix undone';
    }
    return this.standing.fixed.includes(run) ? 'fix applied' : null;
  }

  /** Those of a report that still stand. */
  findingsOf(entry: Entry): Finding[] {
    return this.overtaken(entry.report) ? [] : entry.report.findings;
  }

  entryOf(cellId: string | undefined): Entry | undefined {
    return this.entries.find(entry => entry.cell.id === cellId);
  }

  /** The cell that a source came from, whether or not it has been edited since. */
  cellOf(entry: Entry, source: Source, hint?: string | null): ICodeCellModel | undefined {
    const { cell: own, panel, sources } = entry.report;
    // Under the line magic, a report is about another cell than the one that shows it.
    const isElsewhere = /^\s*%tfcheck\b/m.test(entry.cell.sharedModel.getSource());
    if (source.cell === null || (source.cell === own && !isElsewhere)) {
      return source.cell === null ? undefined : entry.cell;
    }
    const key = `${panel.run} ${source.cell}`;
    const id = hint ?? panel.cell_ids[sources.indexOf(source)];
    // The kernel has no id for a cell that ran before the extension was loaded.
    const alike = this.cells
      .filter(isCodeCellModel)
      .filter(cell => sameText(cell.sharedModel.getSource(), source.text));
    const named = this.cellWithId(id) ?? this.cellWithId(this.links.get(key));
    const found =
      alike.find(cell => cell === named) ??
      alike.find(cell => cell.executionCount === source.cell) ??
      named ??
      alike[0];
    if (found && panel.run) {
      this.links.set(key, found.id);
    }
    return found;
  }

  /** The cell that holds a source's text, or those that it was split into. None if it is edited. */
  cellsOf(entry: Entry, source: Source): ICodeCellModel[] {
    const cell = this.cellOf(entry, source);
    if (cell && sameText(cell.sharedModel.getSource(), source.text)) {
      return [cell];
    }
    const wanted = codeLines(source.text).join('\n');
    const cells = source.cell === entry.report.cell ? [] : this.cells.filter(isCodeCellModel);
    const lines = cells.map(each => codeLines(each.sharedModel.getSource()));
    for (let first = 0; first < cells.length; first++) {
      let joined: string[] = [];
      for (let last = first; last < cells.length && lines[first].length; last++) {
        joined = [...joined, ...lines[last]];
        if (last > first && joined.join('\n') === wanted) {
          return cells.slice(first, last + 1);
        }
        if (!wanted.startsWith(joined.join('\n'))) {
          break;
        }
      }
    }
    return [];
  }

  /** The cell that a report is about. */
  checkedCell(entry: Entry): ICodeCellModel {
    const source = sourceOf(entry.report, entry.report.cell);
    return (source && this.cellOf(entry, source)) ?? entry.cell;
  }

  /** Why the report no longer describes these cells, or null if it still does. */
  outdated(entry: Entry, numbers?: (number | null)[]): string | null {
    for (const source of entry.report.sources) {
      if (source.cell !== null && (numbers?.includes(source.cell) ?? true)) {
        const cell = this.cellOf(entry, source);
        const name = cell?.id === entry.cell.id ? 'This cell' : `In [${source.cell}]`;
        if (!this.cellsOf(entry, source).length) {
          return `${name} has been ${cell ? 'edited' : 'removed or edited'} since this report.`;
        }
      }
    }
    return null;
  }

  /** Whether the running kernel made this run. It is taken to have, until the kernel answers. */
  isLive(run: string | null): run is string {
    const status = this.session.session?.kernel?.status ?? 'dead';
    return run !== null && status !== 'dead' && this.live.get(run) !== false;
  }

  private scanSoon(): void {
    this.timer ||= window.setTimeout(() => {
      this.timer = 0;
      if (!this.panel.isDisposed) {
        this.scan();
      }
    }, SETTLE_MS);
  }

  private scan(): void {
    const known = new Set(this.entries.map(entry => entry.report.panel.run));
    this.entries = [];
    this.unreadable = [];
    for (const cell of this.cells.filter(isCodeCellModel)) {
      const reading = readingsOf(cell).at(-1);
      if (reading && 'problem' in reading) {
        this.unreadable.push({ cell, problem: reading.problem });
      } else if (reading) {
        this.entries.push({ cell, ...reading });
      }
    }
    if (this.notice?.kind !== 'working' && this.notice?.cellId) {
      this.notice = this.cellWithId(this.notice.cellId) ? this.notice : null;
    }
    const fresh = this.entries.filter(entry => !known.has(entry.report.panel.run));
    if (fresh.length === 1) {
      this.chosen = { cellId: fresh[0].cell.id, report: fresh[0].report, finding: null };
    }
    this.changed.emit();
    void this.askHowThingsStand();
  }

  private followActiveCell(): void {
    const entry = this.entryOf(this.panel.content.activeCell?.model.id);
    if (entry && !this.movingActiveCell && entry.report !== this.selection?.entry.report) {
      this.select(entry, null);
    }
  }

  private followKernel(_: ISessionContext, status: string): void {
    if (hasEnded(status)) {
      this.live.forEach((_, run) => this.live.set(run, false));
      this.notice = null;
    }
    this.scanSoon();
  }

  private async askHowThingsStand(): Promise<void> {
    const runs = this.entries.flatMap(entry => entry.report.panel.run ?? []);
    const unknown = runs.filter(run => !this.live.has(run));
    const isDue = unknown.length || (this.hasRunSinceAsking && (runs.length || this.applied));
    const status = this.session.session?.kernel?.status;
    if (!isDue || this.busy || (status !== 'idle' && status !== 'unknown')) {
      return;
    }
    this.hasRunSinceAsking = false;
    unknown.forEach(run => this.live.set(run, true));
    const known = this.applied;
    const wasPending = known?.isPending;
    const answer = await ask(this.session, 'runs', {}).catch(() => NOTHING_KNOWN);
    unknown.forEach(run => this.live.set(run, answer.runs.includes(run)));
    this.standing = answer;
    if (known === this.applied && !wasPending && !this.busy) {
      this.followApplied(answer.applied);
    }
    this.changed.emit();
  }

  /** The kernel knows of fixes that this page did not apply, and of those undone by a magic. */
  private followApplied(found: Standing['applied']): void {
    const known = this.applied;
    if (known && (known.run === found?.run || !this.isLive(known.run))) {
      return;
    }
    if (known && this.notice?.kind === 'done') {
      this.notice = null;
    }
    const cell = this.cellWithId(found?.cell_id);
    this.applied = null;
    if (found && cell) {
      const changes = found.changes.flatMap(change => {
        const target = this.cellHolding(change.cell_id, change.text);
        const cellId = target?.id ?? change.cell_id;
        return cellId ? [{ cellId, before: change.old, after: change.text }] : [];
      });
      this.applied = { cellId: cell.id, run: found.run, titles: found.titles, changes };
    }
  }
}

function readingsOf(cell: ICodeCellModel): Reading[] {
  const outputs = Array.from({ length: cell.outputs.length }, (_, n) => cell.outputs.get(n));
  return outputs.flatMap(output => (output.type === 'display_data' && readingOf(output)) || []);
}
