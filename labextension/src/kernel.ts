/** Puts questions to `tfdebug_ext.notebook.ui.panel`, in silent requests that leave no history. */

import { ISessionContext } from '@jupyterlab/apputils';

import { Choice, Location, Rewriting, Source } from './report';

export interface Part {
  id: string;
  title: string;
  state: 'op' | 'folded' | 'open';
  parent: string | null;
}

export type Grouping = 'statement' | 'scope';

export interface View {
  svg: string;
  parts: Part[];
  trace: number;
  traces: string[];
  grouping: Grouping;
  /** Only the kernel reads this. */
  folding: unknown;
  target: string | null;
}

/** Which values to show: a function's name and the number of its call, and a pass of a loop. */
export interface Chosen {
  call?: [string, number];
  iteration?: number;
}

export interface Move {
  trace?: number;
  grouping?: Grouping;
  /** Go to the trace that made the chosen call. */
  follows?: boolean;
  folding?: unknown;
  finding?: number;
  open?: string;
  fold?: string;
  reveal?: string;
}

export interface Row {
  name: string;
  value: string;
  good: boolean | null;
}

export interface Details {
  title: string;
  /** Those that mark the part, by index. */
  findings: number[];
  rows: Row[];
  attributes: Row[];
  note?: string;
  place: { location: Location; source: Source; cell_id: string | null } | null;
}

export interface Portrait {
  histogram: { counts: number[]; low: number; high: number } | null;
  /** A NaN or an infinity is a string. */
  grid: (number | string)[][];
  /** How many rows and columns one cell of the grid stands for. */
  steps: number[];
  /** Those that are drawn. `index` and `sizes` are of the others. */
  axes: number[];
  index: number[];
  sizes: number[];
}

/** How the kernel's reports stand. Each list holds the names of runs. */
export interface Standing {
  runs: string[];
  /** One of its fixes has been applied. */
  fixed: string[];
  /** It followed a fix that has been undone. */
  undone: string[];
  /** What Undo would take back. */
  applied: {
    run: string;
    cell_id: string | null;
    titles: string[];
    changes: Omit<Rewriting, 'heading'>[];
  } | null;
}

/** Each question's arguments, and its answer. */
interface Questions {
  runs: [object, Standing];
  check: [{ text: string; gpu: boolean }, object];
  apply: [
    { run: string; fixes: Choice[]; agreed: boolean; rerun: boolean; gpu: boolean },
    { cells: Record<string, string>; told: string[]; question?: string },
  ];
  undo: [{ run: string }, { told: string[] }];
  values: [{ run: string; function: string | null; call: number | null }, unknown];
  tensor: [{ run: string; function: string; call: number; row: number; index: number[] }, Portrait];
  restore: [{ run: string }, { told: string[] }];
  view: [{ run: string } & Move & Chosen, View];
  search: [
    { run: string; trace: number; query: string; grouping: Grouping },
    { matches: string[] },
  ];
  describe: [{ run: string; trace: number; part: string; grouping: Grouping } & Chosen, Details];
}

const ENTRY = "__import__('importlib').import_module('tfdebug_ext.notebook.ui.panel').answer";
const ATTEMPTS = 4;

type Evaluated =
  | { status: 'ok'; data: Record<string, { refused?: string }> }
  | { status: 'error'; ename: string; evalue: string };

/** With such a status, a kernel has lost all that it held. */
export function hasEnded(status: string): boolean {
  return ['restarting', 'autorestarting', 'dead'].includes(status);
}

/** Rejects with an error whose message is meant for the user. */
export async function ask<K extends keyof Questions>(
  session: ISessionContext,
  question: K,
  given: Questions[K][0],
): Promise<Questions[K][1]> {
  // A JSON string is also a Python string literal, so nothing in the request is run as code.
  const literal = JSON.stringify(JSON.stringify({ ask: question, ...given }));
  const evaluated = await evaluate(session, `${ENTRY}(${literal})`);
  if (evaluated?.status === 'error') {
    throw new Error(
      evaluated.ename === 'ModuleNotFoundError'
        ? `Install tfdebug-ext in this kernel's environment (${evaluated.evalue}).`
        : `The kernel raised ${evaluated.ename}: ${evaluated.evalue}`,
    );
  }
  const answer = evaluated?.data['application/json'];
  if (!answer || answer.refused) {
    throw new Error(answer?.refused ?? 'tfcheck needs an IPython kernel.');
  }
  return answer as Questions[K][1];
}

async function evaluate(
  session: ISessionContext,
  expression: string,
): Promise<Evaluated | undefined> {
  // A cell that fails aborts every request that is waiting behind it.
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const kernel = session.session?.kernel;
    if (!kernel) {
      throw new Error('This notebook has no kernel.');
    }
    const request = {
      code: '',
      silent: true,
      store_history: false,
      stop_on_error: false,
      user_expressions: { answer: expression },
    };
    const reply = await kernel.requestExecute(request).done.catch(() => {
      throw new Error('The kernel stopped before it answered.');
    });
    if (reply.content.status === 'ok') {
      return reply.content.user_expressions?.answer as unknown as Evaluated | undefined;
    }
  }
  throw new Error('The kernel did not answer. Try again.');
}
