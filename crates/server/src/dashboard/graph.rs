//! Lays a dependency graph out from left to right, each message one column after its last parent.

use std::collections::BTreeMap;

use crate::inspect::graph::{Graph, Node};

pub(super) const NODE_WIDTH: usize = 172;
pub(super) const NODE_HEIGHT: usize = 50;
const COLUMN_GAP: usize = 48;
const ROW_GAP: usize = 14;
const MARGIN: usize = 2;

pub(super) struct Drawing {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) boxes: Vec<Placed>,
    /// SVG path data.
    pub(super) curves: Vec<String>,
    pub(super) truncated: bool,
}

pub(super) struct Placed {
    pub(super) node: Node,
    pub(super) x: usize,
    pub(super) y: usize,
}

/// `None` for a message that stands alone.
pub(super) fn draw(Graph { nodes, edges, truncated }: Graph) -> Option<Drawing> {
    if edges.is_empty() {
        return None;
    }
    let (mut cells, mut rows_used) = (BTreeMap::new(), BTreeMap::new());
    for node in &nodes {
        let parents = edges.iter().filter(|edge| edge.child == node.id);
        let columns = parents.filter_map(|edge| cells.get(&edge.parent)).map(|&(column, _)| column + 1);
        let column: usize = columns.max().unwrap_or(0);
        let row: &mut usize = rows_used.entry(column).or_default();
        cells.insert(node.id, (column, *row));
        *row += 1;
    }

    let (columns, rows) = (rows_used.len(), rows_used.values().copied().max()?);
    let corner = |id| {
        let (column, row) = *cells.get(&id)?;
        let half_rows_above = 2 * row + rows - rows_used[&column];
        Some((
            MARGIN + column * (NODE_WIDTH + COLUMN_GAP),
            MARGIN + half_rows_above * (NODE_HEIGHT + ROW_GAP) / 2,
        ))
    };
    let curves = edges.iter().filter_map(|edge| {
        let ((x1, y1), (x2, y2)) = (corner(edge.parent)?, corner(edge.child)?);
        let (x1, y1, y2) = (x1 + NODE_WIDTH, y1 + NODE_HEIGHT / 2, y2 + NODE_HEIGHT / 2);
        let bend = (x1 + x2) / 2;
        Some(format!("M{x1} {y1}C{bend} {y1} {bend} {y2} {x2} {y2}"))
    });
    Some(Drawing {
        width: 2 * MARGIN + columns * (NODE_WIDTH + COLUMN_GAP) - COLUMN_GAP,
        height: 2 * MARGIN + rows * (NODE_HEIGHT + ROW_GAP) - ROW_GAP,
        curves: curves.collect(),
        boxes: nodes
            .into_iter()
            .filter_map(|node| corner(node.id).map(|(x, y)| Placed { node, x, y }))
            .collect(),
        truncated,
    })
}
