/** One tensor: its histogram, and a slice as numbers or as a heat map. */

import * as React from 'react';

import { Portrait } from '../kernel';

const MAX_WRITTEN = { rows: 12, columns: 6 };

function short(value: number | string): string {
  return typeof value === 'string' ? value : String(Number(value.toPrecision(3)));
}

interface Props {
  portrait: Portrait;
  onSlice(index: number[]): void;
}

export function TensorPortrait({ portrait, onSlice }: Props): React.ReactElement {
  const { histogram, grid, index, sizes, axes, steps } = portrait;
  const rank = axes.length + index.length;
  const others = Array.from({ length: rank }, (_, axis) => axis).filter(n => !axes.includes(n));
  return (
    <div className="tfcheck-stack">
      {histogram && <Histogram {...histogram} />}
      {index.length > 0 && (
        <div className="tfcheck-row">
          {index.map((at, n) => (
            <label key={n}>
              axis {others[n]}{' '}
              <input
                type="number"
                min={0}
                max={sizes[n] - 1}
                value={at}
                onChange={event =>
                  onSlice(index.map((old, m) => (m === n ? Number(event.target.value) : old)))
                }
              />
            </label>
          ))}
        </div>
      )}
      {grid.length > 0 ? <HeatMap grid={grid} steps={steps} /> : <div>It has no numbers.</div>}
    </div>
  );
}

function Histogram({ counts, low, high }: NonNullable<Portrait['histogram']>): React.ReactElement {
  const most = Math.max(...counts);
  return (
    <div role="img" aria-label={`Histogram, from ${short(low)} to ${short(high)}`}>
      <div className="tfcheck-histogram">
        {counts.map((count, n) => (
          <div
            key={n}
            title={`${count} from ${short(low + ((high - low) * n) / counts.length)}`}
            style={{ height: count ? `max(2px, ${(100 * count) / most}%)` : 0 }}
          />
        ))}
      </div>
      <div className="tfcheck-quiet tfcheck-ends">
        <span>{short(low)}</span>
        <span>{short(high)}</span>
      </div>
    </div>
  );
}

function HeatMap({ grid, steps }: Pick<Portrait, 'grid' | 'steps'>): React.ReactElement {
  const columns = grid[0].length;
  const largest = Math.max(0, ...grid.flat().map(v => (typeof v === 'number' ? Math.abs(v) : 0)));
  const isWritten = grid.length <= MAX_WRITTEN.rows && columns <= MAX_WRITTEN.columns;
  const colour = (value: number | string) => {
    if (typeof value === 'string') {
      return 'var(--tfcheck-error)';
    }
    const share = (Math.abs(value) / (largest || 1)) * (isWritten ? 45 : 100);
    return `color-mix(in srgb, var(--tfcheck-${value < 0 ? 'warning' : 'info'}) ${share}%, transparent)`;
  };
  const pooled = steps[0] * steps[1];
  return (
    <div role="img" aria-label="Heat map">
      <div
        className={`tfcheck-heat ${isWritten ? '' : 'tfcheck-heat-small'}`}
        style={{ gridTemplateColumns: `repeat(${columns}, 1fr)` }}
      >
        {grid.flatMap((cells, r) =>
          cells.map((value, c) => (
            <div
              key={`${r} ${c}`}
              className={typeof value === 'string' ? 'tfcheck-heat-bad' : ''}
              title={`[${r * steps[0]}, ${c * steps[1]}]: ${value}`}
              style={{ background: colour(value) }}
            >
              {isWritten && short(value)}
            </div>
          )),
        )}
      </div>
      <div className="tfcheck-quiet">
        Blue is above 0, amber below, and red not finite.
        {pooled > 1 && ` Each cell is the largest of ${pooled} elements.`}
      </div>
    </div>
  );
}
