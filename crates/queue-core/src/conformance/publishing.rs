//! What a publish stores.

use super::Rig;
use crate::{Result, Status};

pub(super) async fn a_new_message_has_the_defaults(rig: &Rig<'_>) -> Result<()> {
    let id = rig.publish_to("q", &1).await?.id;
    assert_eq!(rig.get(id).await?.map(|it| (it.status, it.priority)), Some((Status::Pending, 100)));
    Ok(())
}
