/** One explorer's state. It follows a notebook's selection, and asks the kernel for each view. */

import { Signal } from '@lumino/signaling';

import { goTo } from '../actions';
import { ask, Details, Move, Part, View } from '../kernel';
import { Entry, Reports } from '../notebook';
import { Picture } from '../report';
import { download } from './svg';
import { Viewport } from './viewport';

export interface Search {
  query: string;
  matches: string[];
  total: number;
  at: number;
}

export class Explorer {
  readonly changed = new Signal<this, void>(this);
  readonly searchRequested = new Signal<this, void>(this);
  readonly viewport = new Viewport({
    select: part => void this.select(part),
    toggle: part => void this.toggle(part),
  });
  reports: Reports | null = null;
  entry: Entry | null = null;
  /** The kernel's view. While there is none, the saved picture shows. */
  view: View | null = null;
  saved: Picture | null = null;
  selected: Part | null = null;
  details: Details | null = null;
  search: Search | null = null;
  problem: string | null = null;
  waiting = 0;

  private visible = false;
  private showing = '';
  /** A reply is dropped if a newer request of its kind has been made. */
  private newest = { view: 0, describe: 0, search: 0 };

  get run(): string | null {
    const run = this.entry?.report.panel.run ?? null;
    return this.reports?.isLive(run) ? run : null;
  }

  follow(reports: Reports | null): void {
    this.reports?.changed.disconnect(this.refresh, this);
    this.reports = reports;
    this.showing = '';
    reports?.changed.connect(this.refresh, this);
    this.refresh();
  }

  /** A hidden explorer asks the kernel nothing. */
  setVisible(visible: boolean): void {
    this.visible = visible;
    this.refresh();
  }

  private refresh(): void {
    if (!this.visible) {
      return;
    }
    const selection = this.reports?.selection;
    const isSameReport = selection?.entry.report === this.entry?.report;
    const finding = selection?.finding ?? undefined;
    this.entry = selection?.entry ?? null;
    const wanted = JSON.stringify([this.run, finding, this.reports?.selections]);
    if (!isSameReport || wanted !== this.showing) {
      this.showing = wanted;
      const pictures = this.entry?.pictures ?? [];
      const old = isSameReport && this.run ? this.view : null;
      if (!old) {
        this.showSaved(pictures.find(p => p.findings.includes(finding ?? -1)) ?? pictures[0]);
      }
      if (pictures.length) {
        void this.go({ trace: old?.trace, folding: old?.folding, finding });
      }
    }
    this.changed.emit();
  }

  showSaved(picture: Picture | undefined): void {
    this.forgetRequests();
    this.saved = picture ?? null;
    this.view = this.selected = this.details = this.search = this.problem = null;
    if (!this.viewport.show(picture?.svg ?? null, [], null) && picture) {
      this.problem = picture.svg ? 'The saved picture cannot be read.' : picture.description;
    }
    this.changed.emit();
  }

  private forgetRequests(): void {
    this.newest.view++;
    this.newest.describe++;
    this.newest.search++;
  }

  /** Null if the request failed, or has been overtaken. */
  private async request<T>(
    kind: keyof Explorer['newest'],
    send: (reports: Reports, run: string) => Promise<T>,
  ): Promise<T | null> {
    const { reports, run } = this;
    if (!reports || !run) {
      return null;
    }
    const ticket = ++this.newest[kind];
    this.waiting++;
    this.problem = null;
    this.changed.emit();
    try {
      const answer = await send(reports, run);
      return ticket === this.newest[kind] ? answer : null;
    } catch (error) {
      if (ticket === this.newest[kind]) {
        this.problem = (error as Error).message;
      }
      return null;
    } finally {
      this.waiting--;
      this.changed.emit();
    }
  }

  private async go(move: Move): Promise<View | null> {
    const view = await this.request('view', ({ session }, run) =>
      ask(session, 'view', { run, ...move }),
    );
    if (view) {
      const isSameTrace = view.trace === this.view?.trace;
      this.view = view;
      this.search = isSameTrace ? this.search : null;
      this.viewport.show(view.svg, view.parts, view.target, isSameTrace && !!move.folding);
      this.mark(view.target);
    }
    return view;
  }

  private change(move: Move): Promise<View | null> {
    return this.go({ trace: this.view?.trace, folding: this.view?.folding, ...move });
  }

  private mark(id: string | null): void {
    this.newest.describe++;
    this.selected = this.view?.parts.find(part => part.id === id) ?? null;
    this.details = null;
    this.viewport.highlight(id);
    this.changed.emit();
  }

  /** Also starts a trace afresh, with its first folding. */
  async chooseTrace(trace = this.view?.trace): Promise<void> {
    await this.go({ trace });
  }

  /** Describe a part, and go to the line that made it. */
  async select(id: string | null): Promise<void> {
    this.mark(id);
    const trace = this.view?.trace;
    if (id === null || trace === undefined) {
      return;
    }
    const details = await this.request('describe', ({ session }, run) =>
      ask(session, 'describe', { run, trace, part: id }),
    );
    if (details) {
      this.details = details;
      this.changed.emit();
      await this.goToLine();
    }
  }

  async goToLine(): Promise<void> {
    const place = this.details?.place;
    if (place && place.source.cell !== null && this.reports && this.entry) {
      await goTo(this.reports, this.entry, place.location, place.source, place.cell_id);
    }
  }

  async toggle(id = this.selected?.id): Promise<void> {
    const part = this.view?.parts.find(each => each.id === id);
    if (part?.state === 'op') {
      await this.select(part.id);
    } else if (part) {
      await this.change(part.state === 'open' ? { fold: part.id } : { open: part.id });
    }
  }

  async foldAround(): Promise<void> {
    if (this.selected?.parent) {
      await this.change({ fold: this.selected.parent });
    }
  }

  /** Go to the first match of a new query, or step through those of the last one. */
  async find(query: string, step: 1 | -1 = 1): Promise<void> {
    const trace = this.view?.trace;
    if (trace === undefined || !query.trim()) {
      return this.clearSearch();
    }
    if (this.search?.query === query) {
      const count = this.search.matches.length || 1;
      this.search.at = (this.search.at + step + count) % count;
    } else {
      const found = await this.request('search', ({ session }, run) =>
        ask(session, 'search', { run, trace, query }),
      );
      this.search = found && { query, at: 0, ...found };
    }
    this.changed.emit();
    const reveal = this.search?.matches[this.search.at];
    if (reveal) {
      await this.change({ reveal });
    }
  }

  clearSearch(): void {
    this.search = null;
    this.changed.emit();
  }

  exportSvg(): void {
    const svg = this.view?.svg ?? this.saved?.svg;
    if (svg) {
      download(svg, this.view?.traces[this.view.trace] ?? this.saved?.title ?? '');
    }
  }
}
