/** Line icons on a 16-unit grid, in the colour of the text around them. */

import { LabIcon } from '@jupyterlab/ui-components';

export const PATHS = {
  check: 'M2 2h4v3H2zM2 11h4v3H2zM4 5v6M6 3.5h5.5V6M8.5 10.5l2.2 2.2L14.5 8.5',
  error: 'M8 1.75a6.25 6.25 0 100 12.5 6.25 6.25 0 000-12.5zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4',
  warning: 'M8 2l6.5 11.5h-13zM8 6.5v3.2M8 11.6v.1',
  info: 'M8 1.75a6.25 6.25 0 100 12.5 6.25 6.25 0 000-12.5zM8 7.5V11M8 5v.1',
  clean: 'M3 8.5l3.2 3.2L13 4.8',
  zoomIn: 'M3 8h10M8 3v10',
  zoomOut: 'M3 8h10',
  fit: 'M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10',
  previous: 'M3.5 10.25L8 5.75l4.5 4.5',
  next: 'M3.5 5.75L8 10.25l4.5-4.5',
  reset: 'M3 2.5V6h3.5M3.3 6A5.2 5.2 0 112.9 9',
  download: 'M8 2v8M4.8 7L8 10.2 11.2 7M3 13.5h10',
  tab: 'M7 3H3v10h10V9M9.5 2.5h4v4M13.5 2.5L8 8',
  close: 'M4 4l8 8M12 4l-8 8',
};

export const checkIcon = new LabIcon({
  name: 'tfdebug-ext:check',
  svgstr:
    '<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 16 16">' +
    `<path class="jp-icon3" d="${PATHS.check}" fill-opacity="0" stroke="#616161" ` +
    'stroke-width="1.4" stroke-linecap="round" stroke-linejoin="round"/></svg>',
});
